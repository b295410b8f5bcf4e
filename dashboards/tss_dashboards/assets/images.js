// The table of images. Only one page of rows is ever in the document.

const PAGE_ROWS = 20;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

function cellText({ key, values, words }, row) {
  const value = values[row];
  if (value === null) return key === "reason" || key === "witness" ? "" : "–";
  if (words) return words[value];
  if (key === "win_rate") return `${value.toFixed(1)}%`;
  return key === "samples" ? value.toLocaleString("en") : key === "seconds" ? value.toFixed(2) : String(value);
}

// Its key keeps the focus on its own column when others appear.
function cellOf(tag, { key, words }, content) {
  const cell = element(tag, { className: words ? "l" : "r" }, content);
  cell.dataset.key = key;
  return cell;
}

function sortKeys({ values, words, ordered }) {
  if (!words || ordered) return values;
  const ranks = [];
  [...words.keys()].sort((a, b) => naturalOrder(words[a], words[b])).forEach((word, rank) => (ranks[word] = rank));
  return values.map((value) => (value === null ? null : ranks[value]));
}

// A number that stands alone is sought whole: 7 finds 007.png, but neither 71 nor 7.5.
function pattern(sought) {
  const part = (word) => (/^\d+$/.test(word) ? String.raw`(?<!\d\.?)0*${word}(?!\.?\d)` : literal(word));
  return new RegExp(sought.split(" ").map(part).join(" "), "i");
}

// The choice stays on offer even if no row has it any more.
function offer(select, all, words) {
  const kept = select.value;
  const choices = [...new Set([...words, kept])].filter(Boolean).sort(naturalOrder);
  patchChildren(select, [new Option(all, ""), ...choices.map((word) => new Option(word, word))]);
  select.value = kept;
}

class ImageTable {
  sortKey = "index";
  direction = 1;
  page = 0;
  chosen = null; // an image's index, which stays the same while rows arrive
  closed = false; // the reader has closed the win rates, and chosen no row since

  constructor(block) {
    this.block = block;
    this.find = (selector) => block.querySelector(selector);
    this.controls = [...block.querySelectorAll("input, select")];
    for (const control of this.controls) {
      control.addEventListener("input", () => {
        this.page = 0;
        this.filter();
      });
    }
    block.addEventListener("click", ({ target }) => this.press(target));
    block.addEventListener("keydown", ({ key, target }) => {
      if (key === "Enter" && target.matches("tr")) this.press(target);
      if (key === "Escape" && !target.matches("input, select")) this.close();
    });
    // Not under a mouse's press, where nothing may move.
    block.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && this.uncover(target));
  }

  column(key) {
    return this.data.columns.find((column) => column.key === key);
  }

  get focused() {
    return this.find("tbody tr:focus");
  }

  get classes() {
    return this.column("label") ?? this.column("target");
  }

  update(data) {
    this.data = data;
    offer(this.find("[name=verdicts]"), "all verdicts", this.column("verdict").words);
    offer(this.find("[name=classes]"), "all classes", this.classes?.words ?? []);
    const headers = data.columns.map((column) => cellOf("th", column, element("button", { name: column.key }, column.title)));
    const focusWasInView = this.focused && this.overlap(this.focused) <= 0;
    patchChildren(this.find("thead tr"), headers);
    patchChildren(this.find(".hint"), [new Text(data.note)]);
    this.chosen ??= data.example;
    this.sort();
    // Once page.js has put the block back in its place.
    if (focusWasInView) queueMicrotask(() => this.focused && this.uncover(this.focused));
    return this.drawWinRates();
  }

  press(target) {
    const row = target.closest("tbody tr");
    if (target.matches("th button")) {
      this.direction = target.name === this.sortKey ? -this.direction : 1;
      this.sortKey = target.name;
      this.page = 0;
      this.sort();
    } else if (target.dataset.turn) {
      this.page += Number(target.dataset.turn);
      this.drawRows();
    } else if (target.matches(".detail .top button")) {
      this.close();
    } else if (row) {
      this.chosen = Number(row.dataset.index);
      this.markChosen();
      this.open();
    }
  }

  reveal(index) {
    this.chosen = index;
    for (const control of this.controls) control.value = "";
    this.page = Math.floor(this.sorted.indexOf(this.column("index").values.indexOf(index)) / PAGE_ROWS);
    this.filter();
    this.find(".top").scrollIntoView();
    this.find("tr[aria-current]").focus({ preventScroll: true });
    this.open();
  }

  // The chart stays at the foot of the window until it is closed.
  async open() {
    this.closed = false;
    this.find(".detail").classList.add("pinned");
    await this.drawWinRates();
    const row = this.find("tr[aria-current]");
    if (!row) return;
    row.scrollIntoView({ block: "nearest" });
    this.uncover(row);
  }

  close() {
    const detail = this.find(".detail");
    const hadFocus = detail.contains(document.activeElement);
    this.closed = detail.hidden = true;
    if (hadFocus) (this.find("tr[aria-current]") ?? this.find("tbody tr"))?.focus({ preventScroll: true });
  }

  // How far an element reaches down past the top of the pinned chart.
  overlap(shown) {
    const detail = this.find(".detail.pinned:not([hidden])");
    if (!detail || detail.contains(shown)) return 0;
    return shown.getBoundingClientRect().bottom - detail.getBoundingClientRect().top;
  }

  // The browser scrolls to what has the focus, but takes no notice of what covers it.
  uncover(shown) {
    const foot = innerHeight - this.find(".detail").offsetHeight; // the chart never sticks higher than this
    if (this.overlap(shown) > 0) scrollBy(0, Math.ceil(shown.getBoundingClientRect().bottom - foot));
  }

  sort() {
    const keys = sortKeys(this.column(this.sortKey) ?? this.column("index"));
    const absentLast = (a, b) => (keys[a] === null) - (keys[b] === null);
    this.sorted = [...keys.keys()].sort((a, b) => absentLast(a, b) || this.direction * (keys[a] - keys[b]));
    for (const header of this.find("thead tr").cells) {
      header.ariaSort = header.firstChild.name !== this.sortKey ? null : this.direction > 0 ? "ascending" : "descending";
    }
    this.filter();
  }

  filter() {
    const [sought, verdict, chosenClass] = this.controls.map(({ value }) => value);
    const [text, indexes] = [sought.trim(), this.column("index").values];
    const wanted = pattern(text);
    const texts = this.data.columns
      .filter(({ words }) => text && words)
      .map(({ values, words }) => ({ values, hits: words.map((word) => wanted.test(word)) }));
    const found = (row) => !text || String(indexes[row]) === text || texts.some(({ values, hits }) => hits[values[row]]);
    const having = (column, word) => (row) => !word || column?.words[column.values[row]] === word;
    this.shown = this.sorted
      .filter(having(this.column("verdict"), verdict))
      .filter(having(this.classes, chosenClass))
      .filter(found);
    this.drawRows();
  }

  drawRows() {
    const pages = Math.max(Math.ceil(this.shown.length / PAGE_ROWS), 1);
    this.page = Math.min(this.page, pages - 1);
    const first = this.page * PAGE_ROWS;
    const rows = this.shown.slice(first, first + PAGE_ROWS).map((row) => {
      const cells = this.data.columns.map((column) => {
        const cell = cellOf("td", column, cellText(column, row));
        if (column.key.endsWith("verdict")) cell.dataset.verdict = cell.textContent;
        return cell;
      });
      const line = element("tr", { tabIndex: 0 }, ...cells);
      line.dataset.index = this.column("index").values[row];
      return line;
    });
    const body = this.find("tbody");
    const focused = [...body.rows].indexOf(document.activeElement);
    patchChildren(body, rows);
    // If new rows have pushed the focused one off the page, the one in its place takes over.
    if (focused >= 0 && !body.contains(document.activeElement)) body.rows[focused]?.focus({ preventScroll: true });
    const [from, to, all] = [first + 1, first + rows.length, this.shown.length].map((n) => n.toLocaleString("en"));
    this.find(".count").textContent = rows.length ? `${from}–${to} of ${all}` : "No image matches";
    this.find("[data-turn='-1']").disabled = this.page === 0;
    this.find("[data-turn='1']").disabled = this.page === pages - 1;
    this.markChosen();
  }

  markChosen() {
    for (const row of this.find("tbody").rows) row.ariaCurrent = Number(row.dataset.index) === this.chosen ? "true" : null;
  }

  async drawWinRates() {
    const { data, chosen } = this;
    const row = this.column("index").values.indexOf(chosen);
    if ((this.find(".detail").hidden = this.closed || !data.winRates || row < 0)) return;
    const bins = await binsOf(data.winRates, row);
    if (data !== this.data || chosen !== this.chosen || this.closed) return;
    const [name, verdict, reason] = ["name", "verdict", "reason"].map((key) => this.column(key) && cellText(this.column(key), row));
    const withoutVotes = `This image was settled without votes along the path${reason ? ` (${reason})` : ""}. Choose another row.`;
    this.find(".detail h3").textContent = `Win rate of image ${chosen}, ${name} (${verdict})`;
    this.find(".detail .hint").textContent = bins.length ? WIN_RATES_HINT : withoutVotes;
    const plot = this.find(".detail .plot");
    plot.hidden = !bins.length;
    if (bins.length) await drawChart(plot, winRateChart(data.winRates, bins));
  }
}
