// Changing the document in place, so that an element that stays keeps its focus, selection and scroll.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A node is known by what it stands for, or else by its place among its like.
function byKey(nodes) {
  const seen = new Map();
  const key = (node) => {
    const { index, key: own } = node.dataset ?? {};
    const name = [node.nodeName, node.id, index, own, node.getAttribute?.("value")].join();
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return `${name},${seen.get(name)}`;
  };
  return new Map([...nodes].map((node) => [key(node), node]));
}

function patchChildren(parent, fresh) {
  const [old, wanted] = [byKey(parent.childNodes), byKey(fresh)];
  for (const [key, node] of old) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, node] of wanted) {
    const kept = old.get(key);
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.matches?.(".plot, .images")) return; // other scripts fill these two
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, fresh.childNodes);
}
