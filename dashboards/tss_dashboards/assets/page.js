// Bringing the blocks to life, and following a run without moving what the reader is looking at.

const POLL_MILLISECONDS = 1000;
const NO_ANSWER = "Not following: tss report --watch does not answer";
const main = document.querySelector("main");
const report = JSON.parse(document.getElementById("data").textContent);
const imageTables = new Map(); // by block id

function drawBlocks() {
  const drawings = [...main.children].map((block) => {
    const data = report.blocks[block.id];
    if (block.matches(".chart")) return drawChart(block.querySelector(".plot"), data);
    if (!block.matches(".images")) return null;
    if (!imageTables.has(block.id)) imageTables.set(block.id, new ImageTable(block));
    return imageTables.get(block.id).update(data);
  });
  return Promise.all(drawings);
}

function patchBlocks(body) {
  // The server's template has escaped every name in `body`.
  const fresh = [...element("template", { innerHTML: body }).content.children];
  const plots = main.querySelectorAll(".plot");
  // A run that is deleted and begun again gets its table back, sorted and filtered as it was.
  patchChildren(main, fresh.map((block) => imageTables.get(block.id)?.block ?? block));
  for (const plot of [...plots].filter((plot) => !plot.isConnected)) {
    chartSizes.unobserve(plot);
    Plotly.purge(plot);
  }
}

function keepingPlace(change) {
  const places = [...main.children].map((block) => [block.id, block.getBoundingClientRect()]);
  // The block across the middle of the window is most likely the one being read.
  const inView = scrollY ? places.filter(([, box]) => box.bottom > innerHeight / 2) : [];
  const outcome = change();
  const [id, box] = inView.find(([id]) => document.getElementById(id)) ?? [];
  if (id) scrollBy(0, document.getElementById(id).getBoundingClientRect().top - box.top);
  return outcome;
}

async function follow() {
  const news = await fetch(`data.json?after=${report.version}`).then((answer) => answer.json()).catch(() => null);
  setTimeout(follow, POLL_MILLISECONDS);
  // Nothing may move between a press and its release. An open menu may never report its release.
  if (main.matches(":active") && !main.querySelector("select:active")) return;
  Object.assign(report, news);
  patchChildren(document.getElementById("status"), [new Text(news ? report.status : NO_ANSWER)]);
  if (!news?.blocks) return;
  document.title = news.title;
  keepingPlace(() => {
    patchBlocks(news.body);
    return drawBlocks();
  });
}

main.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const block = target.closest("main > *");
  if (button?.dataset.export) {
    const ending = button.dataset.export;
    const frame = report.blocks[block.id].frames[ending];
    showExport(tableSource(block.querySelector("table"), frame, report.markups[ending]), ending);
  } else if (button?.dataset.image) {
    imageTables.get(button.dataset.table).reveal(Number(button.dataset.image));
  }
});

drawBlocks().then(() => {
  document.body.dataset.drawn = "true";
  if (report.version) follow();
});
