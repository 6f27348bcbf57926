const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [narrowing, controls] = all("#narrow, #controls");
const slider = controls.elements.budget;
const budgets = slider.dataset.budgets.split(" ").map(Number);
const boxes = all("[name=attack]");
const MOST_BANDS = 5, BEST = 5, NEAR = 14;
const queries = (count) => `${count.toLocaleString("en")} ${count === 1 ? "query" : "queries"}`;
let budget = Infinity, picked = new Set();

function narrow() {
  const wanted = [...new FormData(narrowing)].filter(([, value]) => value);
  for (const element of all("[data-dataset]")) {
    element.hidden = !wanted.every(([name, value]) => element.dataset[name] === value);
  }
  const sections = all("section[data-dataset]");
  const shown = sections.filter((each) => !each.hidden).length;
  narrowing.querySelector("output").value = `${shown} of ${sections.length} sections shown`;
}

/* One figure. It is drawn already; this adds what the reader's choices change. */
class Chart {
  constructor(figure) {
    Object.assign(this, JSON.parse(figure.dataset.facts), { figure });
    this.svg = figure.querySelector("svg");
    this.series = all("g", this.svg);
    this.keys = all(".legend li", figure);
  }

  /* The place, among this figure's budgets, of the reader's. */
  get step() {
    return Math.max(0, this.budgets.findLastIndex((each) => each <= budget));
  }

  isShown(number) {
    const name = this.series[number].dataset.attack;
    return !name || picked.has(name);
  }

  update() {
    this.series.forEach((group, number) => {
      for (const each of [group, this.keys[number]]) each?.classList.toggle("off", !this.isShown(number));
    });
    this.figure.classList.toggle("crowded", this.series.filter((_, n) => this.isShown(n)).length > MOST_BANDS);
  }
}

class Histogram extends Chart {
  update() {
    super.update();
    const limit = this.budgets[this.step];
    let row = 0;
    this.series.forEach((group, number) => {
      group.setAttribute("transform", `translate(0 ${(row - number) * this.row})`);
      row += this.isShown(number);
      // The bin that the budget falls in keeps only the images that were within it.
      const { y, byBudget } = this.lines[number];
      let left = 1 - byBudget[this.step];
      y.slice(0, -1).forEach((share, bin) => {
        const kept = this.x[bin] <= limit ? share : Math.max(0, left);
        this.resize(group, `bin-${bin}`, kept < 5e-4 && this.x[bin] > limit ? 0 : kept);
        left -= kept;
      });
      this.resize(group, "failed", byBudget[this.step]);
    });
    this.figure.querySelector(".reading").textContent = `Failed: not within ${queries(limit)}`;
    this.height ??= this.svg.viewBox.baseVal.height;
    this.svg.viewBox.baseVal.height = this.height - (this.series.length - row) * this.row;
  }

  resize(group, role, share) {
    const [bar, label] = all(`.${role}`, group);
    if (!bar) return;
    for (const corner of [0, 1]) bar.points[corner].y = bar.points[2].y - share * this.tall;
    const text = share < 0.005 && share ? "<1" : Math.round(100 * share);
    label.textContent = share || role === "failed" ? text : "";
  }
}

class Curves extends Chart {
  constructor(figure) {
    super(figure);
    this.cursor = this.svg.appendChild(document.createElementNS(this.svg.namespaceURI, "path"));
    this.cursor.classList.add("cursor");
    this.svg.tabIndex = 0;
    this.svg.addEventListener("pointermove", (event) => this.point(event));
    this.svg.addEventListener("pointerdown", (event) => this.point(event));
    this.svg.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.read(this.last));
    this.svg.addEventListener("keydown", (event) => this.press(event));
    this.keys.forEach((key, number) => {
      key.addEventListener("pointerenter", () => this.read(this.place, number));
      key.addEventListener("pointerleave", () => this.read(this.place));
    });
  }

  get last() {
    return this.kind === "epsilon" ? this.x.length - 1 : this.step;
  }

  values(number) {
    const { y, byBudget } = this.lines[number];
    return byBudget?.[this.step] ?? y;
  }

  update() {
    super.update();
    this.series.forEach((group, number) => {
      if (this.kind !== "epsilon") {
        group.style.clipPath = `inset(0 calc(100% - ${this.across[this.step] + 1}px) 0 0) view-box`;
      } else if (this.lines[number].byBudget) {
        const { points } = group.querySelector(".curve");
        this.values(number).forEach((value, n) => (points[n].y = this.bottom + value * (this.top - this.bottom)));
        group.querySelector(".band").classList.toggle("off", this.step < this.budgets.length - 1);
      }
    });
    this.read(this.last);
  }

  /* Shows each line's value at one place, and brings one line forward. */
  read(place, chosen = -1) {
    Object.assign(this, { place, chosen });
    this.cursor.setAttribute("d", `M${this.across[place]} ${this.top}V${this.bottom}`);
    const texts = this.keys.map((key, number) => {
      const value = this.values(number)[place];
      const text = value == null ? "none" : this.kind === "distance" ? value.toPrecision(3) : `${(100 * value).toFixed(1)}%`;
      key.querySelector("b").textContent = text;
      for (const each of [key, this.series[number]]) each.classList.toggle("faint", chosen >= 0 && number !== chosen);
      return `${key.querySelector("span").textContent} ${text}`;
    });
    const where = this.kind === "epsilon"
      ? `At epsilon ${this.names[place]} and ${queries(this.budgets[this.step])}`
      : `At ${queries(this.x[place])}`;
    this.figure.querySelector(".reading").textContent = `${where}: ${texts[chosen] ?? ""}`;
  }

  point(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    const nearest = (gaps) => gaps.indexOf(Math.min(...gaps));
    const place = nearest(this.across.slice(0, this.last + 1).map((each) => Math.abs(each - x)));
    const gaps = this.series.map((group, number) => {
      const there = [...group.querySelector(".curve").points].find((each) => Math.abs(each.x - this.across[place]) < 0.1);
      return there && this.isShown(number) ? Math.abs(there.y - y) : Infinity;
    });
    this.read(place, Math.min(...gaps) < NEAR ? nearest(gaps) : -1);
  }

  press(event) {
    const sideways = { ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0;
    const down = { ArrowUp: -1, ArrowDown: 1 }[event.key] ?? 0;
    if (!sideways && !down) return;
    event.preventDefault();
    const order = [-1, ...[...this.series.keys()].filter((number) => this.isShown(number))];
    const chosen = order.at((order.indexOf(this.chosen) + down) % order.length);
    this.read(Math.min(Math.max(this.place + sideways, 0), this.last), chosen);
  }
}

const charts = all(".chart").map((figure) => new (figure.matches(".histogram") ? Histogram : Curves)(figure));

function follow() {
  budget = budgets[slider.value];
  picked = new Set(boxes.filter((box) => box.checked).map((box) => box.value));
  controls.querySelector("output").value = slider.ariaValueText = queries(budget);
  for (const chart of charts) chart.update();
}

/* The attacks with the most success, on average over the budgets up to the reader's. */
function best() {
  const rates = new Map();
  for (const chart of charts.filter((each) => each.kind === "success" && !each.figure.closest("[hidden]"))) {
    chart.series.forEach(({ dataset: { attack } }, number) => {
      rates.set(attack, [...(rates.get(attack) ?? []), ...chart.lines[number].y.slice(0, chart.step + 1)]);
    });
  }
  const mean = (name) => rates.get(name).reduce((a, b) => a + b) / rates.get(name).length;
  return [...rates.keys()].sort((a, b) => mean(b) - mean(a)).slice(0, BEST);
}

controls.addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  const wanted = { all: boxes.map((box) => box.value), best: best(), none: [] }[target.value];
  for (const box of boxes) box.checked = wanted.includes(box.value);
  follow();
});
controls.addEventListener("input", follow);
// The open list would cover what the keyboard moves on to.
addEventListener("focusin", ({ target }) => controls.contains(target) || (controls.querySelector("details").open = false));
narrowing.addEventListener("change", narrow);
addEventListener("pageshow", () => (narrow(), follow()));
narrowing.hidden = controls.hidden = false;

let folded = [];
addEventListener("beforeprint", () => (folded = all("details.table:not([open])")).forEach((each) => (each.open = true)));
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
