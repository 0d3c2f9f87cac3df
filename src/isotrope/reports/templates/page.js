const element = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const { cloud, outliers, steps } = JSON.parse(element("data").textContent);
const namer = (rows) => (row) => `${rows.ids[row]}\n${rows.labels[row]}`.trim();

const [menus, boxes, find] = [all("#scores select"), all("#legend input"), element("find")];
const [rare, ringed] = [new Set(cloud.rare), new Set(cloud.ringed)];
let found = null;

function scoreStyle(row) {
  const group = cloud.groups[row];
  if (boxes[group]?.checked === false) return null;
  const faint = found !== null && !found.has(row);
  const marked = !faint && (found !== null || rare.has(row));
  return { colour: cloud.colours[group], marker: cloud.markers[group], faint, marked, ringed: !faint && ringed.has(row) };
}

const scores = new Scatter(element("cloud"), scoreStyle, namer(cloud));
const charts = [scores];

function showScores() {
  const chosen = menus.map((menu) => menu.value).filter(Boolean);
  if (chosen.length) scores.show(chosen.map((at) => cloud.scores[at]), chosen.map((at) => cloud.titles[at]));
  else scores.show([cloud.rows, cloud.scores[0]], ["row", cloud.titles[0]]);
}

showScores();
for (const menu of menus) menu.addEventListener("change", showScores);
for (const box of boxes) {
  const isolate = () => {
    const alone = boxes.every((other) => other.checked === (other === box));
    for (const other of boxes) other.checked = alone || other === box;
    scores.redraw();
  };
  box.addEventListener("change", () => scores.redraw());
  box.addEventListener("keydown", (event) => event.key === "Enter" && isolate());
  box.parentElement.addEventListener("dblclick", isolate);
}

// A whole ID or label wins over those that only contain it, so that "site 1" does not bring "site 10".
find.addEventListener("input", () => {
  const wanted = find.value.trim().toLowerCase();
  const matching = (test) => [...cloud.ids.keys()].filter((row) => [cloud.ids[row], cloud.labels[row]].some(test));
  const whole = matching((text) => text.toLowerCase() === wanted);
  found = wanted ? new Set(whole.length ? whole : matching((text) => text.toLowerCase().includes(wanted))) : null;
  scores.redraw();
});

if (outliers) {
  const style = (row) => ({ colour: outliers.colours[outliers.flagged[row]], marker: "o" });
  charts.push(new Scatter(element("distances"), style, namer(outliers)));
  charts[1].show(outliers.columns, outliers.titles, outliers.limits);
}

// A browser prints a canvas as it stands, and gives no frame in which to redraw it.
for (const [name, printing] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(name, () => {
    document.body.classList.toggle("printing", printing);
    for (const chart of charts) chart.draw(printing ? PRINT_DENSITY : devicePixelRatio);
  });
}

element("k")?.addEventListener("input", (event) => {
  const step = steps[event.target.value];
  element("k-text").textContent = step.text;
  all(".rebuilt").forEach((image, at) => (image.src = step.images[at]));
});
