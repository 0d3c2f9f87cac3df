// A flat or turning scatter on a plain canvas. It needs no WebGL, and users' text never passes through HTML.
const [INK, FAINT, GRID, PANE] = ["#27313a", "#5f6b76", "#dfe3e7", "#fafbfc"];
const MARGIN = { left: 78, right: 14, top: 12, bottom: 52 };
// The pointer names a point from this many pixels away.
const REACH = 8;
// Radians turned for each pixel dragged.
const TURN = 0.008;
// A key moves a chart as a drag of this many pixels would, or zooms it by this factor.
const [KEY_DRAG, KEY_ZOOM] = [24, 1.4];
// A chart zooms in no further than this share of its range, where its positions' digits run out.
const CLOSEST = 1e-4;
// Canvas pixels for each CSS pixel on paper: about 300 to the inch.
const PRINT_DENSITY = 3;
// The corners of matplotlib's markers, at a radius of 1. Any other is a circle.
const CORNERS = {
  s: [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
  "^": [[0, -1.3], [1.25, 1], [-1.25, 1]],
  D: [[0, -1.3], [1.3, 0], [0, 1.3], [-1.3, 0]],
  v: [[0, 1.3], [1.25, -1], [-1.25, -1]],
};

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const room = 0.04 * (high - low) || Math.abs(high) || 1;
  return [low - room, high + room];
}

// Round values within a range, each with its place from -1 to 1.
function ticks([low, high], most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= most + 0.5);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => {
    const value = Number(((first + at) * step).toPrecision(12));
    const text = Math.abs(value) >= 1e7 || (value && Math.abs(value) < 1e-4) ? value.toExponential() : String(value);
    return { place: (2 * (value - low)) / (high - low) - 1, text: text.replace(/^-/, "−") };
  });
}

class Scatter {
  // styleOf(row) is null for a row that is hidden, or else { colour, marker } and any of faint, marked and ringed.
  constructor(holder, styleOf, nameOf) {
    const [canvas, tip, spoken] = holder.children;
    Object.assign(this, { styleOf, nameOf, canvas, tip, spoken, pointers: new Map() });
    const on = (name, handle) => canvas.addEventListener(name, handle, { passive: false });
    on("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, this.spotOf(event));
    });
    on("pointermove", (event) => (this.pointers.has(event.pointerId) ? this.follow(event) : this.point(event)));
    on("pointerup", (event) => this.pointers.delete(event.pointerId) && this.point(event));
    on("pointercancel", (event) => this.pointers.delete(event.pointerId));
    on("pointerleave", (event) => (this.tip.hidden ||= event.pointerType === "mouse"));
    // Otherwise two fingers that move up or down would scroll the page.
    on("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault());
    on("dblclick", () => this.reset());
    on("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoom(Math.exp(clamp(-event.deltaY, -25, 25) / 100), this.nearest(this.spotOf(event), Infinity));
    });
    on("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.redraw()).observe(holder);
  }

  // Two or three columns. A flat scatter draws a dashed line at each of its limits that is not null.
  show(columns, titles, limits = []) {
    Object.assign(this, { columns, titles, limits, is3d: columns.length === 3 });
    this.whole = columns.map((column, axis) => extent([...column, limits[axis] ?? column[0]]));
    this.reset();
  }

  reset() {
    Object.assign(this, { ranges: this.whole, yaw: 0.87, pitch: 0.3, named: undefined });
    this.draw();
  }

  press(event) {
    const drag = (across, down) => () => this.drag(KEY_DRAG * across, KEY_DRAG * down, event.shiftKey);
    const zoom = (factor) => () => this.zoom(factor, this.dots.find((dot) => dot.row === this.named));
    const action = {
      ...{ arrowleft: drag(-1, 0), arrowright: drag(1, 0), arrowup: drag(0, -1), arrowdown: drag(0, 1) },
      ...{ "+": zoom(KEY_ZOOM), "=": zoom(KEY_ZOOM), "-": zoom(1 / KEY_ZOOM) },
      ...{ 0: () => this.reset(), escape: () => this.reset(), n: () => this.step(1), p: () => this.step(-1) },
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  spotOf({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  // One pointer drags, and two pinch.
  follow(event) {
    const [from, to] = [this.pointers.get(event.pointerId), this.spotOf(event)];
    const other = [...this.pointers.values()].find((spot) => spot !== from);
    this.pointers.set(event.pointerId, to);
    if (!other) return this.drag(to.x - from.x, to.y - from.y, event.shiftKey);
    const middle = { x: (to.x + other.x) / 2, y: (to.y + other.y) / 2 };
    this.zoom((apart(to, other) || 1) / (apart(from, other) || 1), this.nearest(middle, Infinity));
    this.drag((to.x - from.x) / 2, (to.y - from.y) / 2, true);
  }

  drag(across, down, pan) {
    if (this.is3d && !pan) {
      this.yaw += TURN * across;
      this.pitch = clamp(this.pitch + TURN * down, 0, 1.4);
      return this.redraw();
    }
    const centre = this.project([0, 0, 0]);
    const edges = this.ranges.map((_, axis) => this.project([0, 0, 0].with(axis, 1)));
    const [xs, ys] = [edges.map(({ x }) => x - centre.x), edges.map(({ y }) => y - centre.y)];
    // The last axis is upright, and a move across is shared among the others.
    const reach = Math.hypot(...xs) ** 2;
    const moves = xs.map((x, axis) => (axis < xs.length - 1 ? (across * x) / reach : down / ys[axis]));
    this.frame(this.ranges.map(([low, high], axis) => [low, high].map((end) => end - (moves[axis] * (high - low)) / 2)));
  }

  // Zoom about a dot, or else about the middle.
  zoom(factor, dot) {
    const [[low, high], [least, most]] = [this.ranges[0], this.whole[0]];
    factor = Math.min(factor, (high - low) / (most - least) / CLOSEST);
    this.frame(
      this.ranges.map((range, axis) => {
        const about = this.columns[axis][dot?.row] ?? (range[0] + range[1]) / 2;
        return range.map((end) => about + (end - about) / factor);
      }),
    );
  }

  // Show these ranges, moved or shrunk to lie within the whole.
  frame(ranges) {
    this.ranges = ranges.map(([low, high], axis) => {
      const [least, most] = this.whole[axis];
      const start = clamp(low, least, most - (high - low));
      return high - low < most - least ? [start, start + high - low] : this.whole[axis];
    });
    this.redraw();
  }

  nearest(spot, reach) {
    let best;
    for (const dot of this.dots) {
      // The dots run from back to front, so of those under the pointer the one that shows wins.
      if (!dot.faint && apart(dot, spot) <= Math.max(reach, dot.radius)) [best, reach] = [dot, apart(dot, spot)];
    }
    return best;
  }

  point(event) {
    this.named = undefined;
    this.name(this.nearest(this.spotOf(event), REACH));
  }

  // Name the next or the previous of the rows in view, taking the furthest from their mean first.
  step(by) {
    const dots = this.dots.filter((dot) => !dot.faint);
    const mean = this.columns.map((_, axis) => dots.reduce((sum, dot) => sum + dot.place[axis], 0) / dots.length);
    const away = ({ place }) => Math.hypot(...place.map((at, axis) => at - mean[axis]));
    const order = dots.map((dot) => [away(dot), dot]).sort((a, b) => b[0] - a[0]).map(([, dot]) => dot);
    const at = order.findIndex((dot) => dot.row === this.named);
    const dot = order.at(at < 0 ? Math.min(by, 0) : (at + by) % order.length);
    this.named = dot?.row;
    this.spoken.textContent = dot ? this.nameOf(dot.row) : "";
    this.name(dot);
  }

  name(dot) {
    this.tip.hidden = !dot;
    if (!dot) return;
    this.tip.textContent = this.nameOf(dot.row);
    const left = clamp(dot.x - this.tip.offsetWidth / 2, 0, this.width - this.tip.offsetWidth);
    Object.assign(this.tip.style, { left: `${left}px`, top: `${dot.y}px`, borderColor: dot.colour });
  }

  ticks(axis) {
    return ticks(this.ranges[axis], this.width < 480 ? 4 : 6);
  }

  placeOf(value, axis) {
    const [low, high] = this.ranges[axis];
    return (2 * (value - low)) / (high - low) - 1;
  }

  // From the box, which runs from -1 to 1 on each axis, to the canvas.
  project([u, v, w]) {
    const { width, height } = this;
    if (!this.is3d) {
      const x = MARGIN.left + ((1 + u) / 2) * (width - MARGIN.left - MARGIN.right);
      return { x, y: MARGIN.top + ((1 - v) / 2) * (height - MARGIN.top - MARGIN.bottom), depth: 0 };
    }
    const [across, away] = [u * Math.cos(this.yaw) - v * Math.sin(this.yaw), u * Math.sin(this.yaw) + v * Math.cos(this.yaw)];
    const [sin, cos, up] = [Math.sin(this.pitch), Math.cos(this.pitch), 0.8 * w];
    const scale = Math.min(Math.max(width - 150, 0.66 * width) / 2.9, (height - 60) / (1.6 * cos + 2.83 * sin));
    return { x: width / 2 + scale * across, y: height / 2 - 12 - scale * (up * cos + away * sin), depth: away * cos - up * sin };
  }

  redraw() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.draw());
  }

  draw(density = devicePixelRatio) {
    const { canvas } = this;
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [this.width * density, this.height * density];
    // A finger scrolls the page past a chart until it is zoomed, and then moves the chart.
    const zoomed = this.ranges.some((range, axis) => range !== this.whole[axis]);
    Object.assign(canvas.style, { touchAction: zoomed ? "none" : "pan-y", cursor: zoomed || this.is3d ? "grab" : "" });
    const pen = (this.pen = canvas.getContext("2d"));
    pen.scale(density, density);
    pen.textBaseline = "middle";
    pen.strokeStyle = GRID;
    if (this.is3d) this.drawBox();
    else this.drawFrame();

    this.dots = [];
    this.columns[0].forEach((_, row) => {
      const place = this.columns.map((column, axis) => this.placeOf(column[row], axis));
      const style = place.every((at) => Math.abs(at) <= 1) && this.styleOf(row);
      if (style) this.dots.push(Object.assign(style, this.project(place), { row, place }));
    });
    const layer = (dot) => (dot.faint ? 0 : dot.marked || dot.ringed ? 2 : 1);
    this.dots.sort((a, b) => layer(a) - layer(b) || b.depth - a.depth);
    const radius = clamp(15 / this.dots.length ** 0.23, 1.5, 4.5);
    pen.strokeStyle = INK;
    for (const dot of this.dots) this.drawDot(Object.assign(dot, { radius: layer(dot) === 2 ? 4.5 : radius }));
    this.name(this.dots.find((dot) => dot.row === this.named));
    pen.globalAlpha = 0.85;
    pen.setLineDash([6, 5]);
    this.limits.forEach((limit, axis) => {
      const at = this.placeOf(limit ?? NaN, axis);
      if (Math.abs(at) <= 1) this.trace([-1, -1].with(axis, at), [1, 1].with(axis, at)).stroke();
    });
  }

  drawDot({ x, y, radius, colour, marker, faint, marked, ringed }) {
    const { pen } = this;
    pen.globalAlpha = faint ? 0.1 : 0.85;
    pen.fillStyle = colour;
    pen.beginPath();
    if (marker in CORNERS) for (const [across, down] of CORNERS[marker]) pen.lineTo(x + radius * across, y + radius * down);
    else pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.closePath();
    pen.fill();
    if (marked) pen.stroke();
    if (!ringed) return;
    pen.beginPath();
    pen.arc(x, y, radius + 3, 0, 2 * Math.PI);
    pen.stroke();
  }

  trace(...places) {
    this.pen.beginPath();
    places.map((place) => this.project(place)).forEach(({ x, y }) => this.pen.lineTo(x, y));
    return this.pen;
  }

  drawFrame() {
    for (const axis of [0, 1]) {
      for (const { place } of this.ticks(axis)) this.trace([-1, -1].with(axis, place), [1, 1].with(axis, place)).stroke();
      this.drawAxis(axis, [-1, -1]);
    }
  }

  // The floor and the two walls at the back, with the scales along the edges in front and on the left.
  drawBox() {
    const back = [Math.sin(this.yaw) >= 0 ? 1 : -1, Math.cos(this.yaw) >= 0 ? 1 : -1, -1];
    for (const wall of [0, 1, 2]) {
      const [a, b] = [(wall + 1) % 3, (wall + 2) % 3];
      const at = (s, t) => back.with(a, s).with(b, t);
      this.pen.fillStyle = PANE;
      this.trace(at(-1, -1), at(-1, 1), at(1, 1), at(1, -1), at(-1, -1)).fill();
      this.pen.stroke();
      for (const { place } of this.ticks(a)) this.trace(at(place, -1), at(place, 1)).stroke();
      for (const { place } of this.ticks(b)) this.trace(at(-1, place), at(1, place)).stroke();
    }
    const front = [-back[0], -back[1], -1];
    [front, front, [-back[1], back[0], -1]].forEach((corner, axis) => this.drawAxis(axis, corner));
  }

  // Write the ticks and the title of the edge that runs along an axis from a corner, on its outer side.
  drawAxis(axis, corner) {
    const { pen } = this;
    const [from, middle, to] = [-1, 0, 1].map((place) => this.project(corner.with(axis, place)));
    if (Math.hypot(to.x - from.x, to.y - from.y) < 70) return; // Seen end on.
    const centre = this.project([0, 0, 0]);
    const angle = Math.abs(to.x - from.x) < 1 ? -Math.PI / 2 : Math.atan((to.y - from.y) / (to.x - from.x));
    const side = Math.sign((middle.y - centre.y) * Math.cos(angle) - (middle.x - centre.x) * Math.sin(angle));
    const [outX, outY] = [-side * Math.sin(angle), side * Math.cos(angle)];
    let furthest = 0;
    Object.assign(pen, { font: "12px system-ui, sans-serif", fillStyle: FAINT, textAlign: "center" });
    for (const { place, text } of this.ticks(axis)) {
      const { x, y } = this.project(corner.with(axis, place));
      const half = (Math.abs(outX) * pen.measureText(text).width) / 2 + Math.abs(outY) * 6;
      pen.fillText(text, x + outX * (8 + half), y + outY * (8 + half));
      furthest = Math.max(furthest, 8 + 2 * half);
    }
    pen.save();
    Object.assign(pen, { font: "14px system-ui, sans-serif", fillStyle: INK });
    pen.translate(middle.x + outX * (furthest + 15), middle.y + outY * (furthest + 15));
    pen.rotate(angle);
    pen.fillText(this.titles[axis], 0, 0);
    pen.restore();
  }
}
