// Lays a Matplotlib figure out again for a narrow screen: its panels are stacked and resized, while its text and markers
// keep their size. It relies on the ids of Matplotlib's groups, such as `axes_1` and `ytick_2`. Lengths are in points.

const GAP = 8;
const LINE = 10.5;
const NARROWEST_PLOT = 95;
const LABELS_SHARE = 0.45; // of the width, beyond which the labels of rows are wrapped

const groups = (parent, kind) => [...parent.querySelectorAll(`g[id^="${kind}_"]`)];
const isKind = (element, kind) => element.id.startsWith(`${kind}_`);
const largest = (items, measure, least = 0) => Math.max(least, ...items.map(measure));

function boxOf(element) {
  const { x, y, width, height } = element.getBBox();
  return { left: x, top: y, right: x + width, bottom: y + height, width, height, x: x + width / 2, y: y + height / 2 };
}

function overlap(a, b) {
  return { across: a.left < b.right - 1 && b.left < a.right - 1, down: a.top < b.bottom - 1 && b.top < a.bottom - 1 };
}

function added(parent, name, ...children) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, name));
  element.append(...children);
  return element;
}

function move(element, x, y) {
  element.setAttribute("transform", `translate(${x} ${y})`);
}

// Breaks a level line of text at its spaces. `rise` is the share of the added height that goes above it.
function wrap(label, width, rise) {
  const text = label.querySelector("text[x]");
  if (!text || boxOf(label).width <= width) return;
  const most = (text.textContent.length * width) / boxOf(label).width;
  const lines = [];
  for (const word of text.textContent.split(" ")) {
    if (lines.length && lines.at(-1).length + word.length < most) lines.push(`${lines.pop()} ${word}`);
    else lines.push(word);
  }
  text.replaceChildren();
  lines.forEach((line, place) => {
    const span = added(text, "tspan", line);
    span.setAttribute("x", text.getAttribute("x"));
    span.setAttribute("dy", place ? LINE : -rise * LINE * (lines.length - 1));
  });
}

// Sets a legend's entries in rows from `top`, and returns where they end.
function flow(legend, width, top) {
  const whole = boxOf(legend);
  let [x, y, parts] = [0, top, []];
  for (const part of [...legend.children]) {
    if (isKind(part, "patch") && boxOf(part).width > whole.width - 1) part.remove(); // the frame
    else parts.push(part);
    if (!isKind(part, "text")) continue;
    wrap(part, width - 3 * LINE, 0);
    const entry = added(legend, "g", ...parts.splice(0));
    const box = boxOf(entry);
    if (x && x + box.width + 3 > width) [x, top] = [0, y];
    move(entry, x - box.left + 3, top - boxOf(part).top);
    [x, y] = [x + box.width + 1.5 * GAP, Math.max(y, top + box.height + 2)];
  }
  return y + GAP / 2;
}

// One direction of a panel. The plot is stretched by `factor`, and what lies beyond it only moves along.
class Stretch {
  constructor(start, end) {
    Object.assign(this, { start, end, length: end - start, factor: 1 });
  }

  holds(place) {
    return this.start - 1 <= place && place <= this.end + 1;
  }

  shift(place) {
    return (Math.min(Math.max(place, this.start), this.end) - this.start) * (this.factor - 1);
  }
}

class Panel {
  constructor(axes) {
    const [across, down] = groups(axes, "matplotlib.axis");
    const box = boxOf(axes.firstElementChild);
    Object.assign(this, { axes, box, axis: { across, down }, legends: groups(axes, "legend") });
    this.x = new Stretch(box.left, box.right);
    this.y = new Stretch(box.top, box.bottom);
  }

  ticks(direction) {
    return groups(this.axis[direction], direction === "across" ? "xtick" : "ytick");
  }

  // The panel in its column or row to which it left the labels of an axis.
  lender(direction, panels) {
    const isLabelled = (panel) => panel.ticks(direction).some((tick) => tick.querySelector("text"));
    if (!isLabelled(this)) return panels.find((panel) => overlap(panel.box, this.box)[direction] && isLabelled(panel));
  }

  hasTicksOf(other, direction) {
    const marks = (panel) => panel.ticks(direction).map((tick) => tick.querySelector("use"));
    const [ours, theirs, along] = [marks(this), marks(other), direction === "across" ? "x" : "y"];
    const agree = (a, b) => !a || !b || a.getAttribute(along) === b.getAttribute(along);
    return ours.length === theirs.length && ours.every((mark, place) => agree(mark, theirs[place]));
  }

  // Takes the texts out of the plot, and adds copies of those that it borrows.
  gatherLabels(borrowed) {
    this.group = added(this.axes.parentNode, "g", this.axes);
    this.group.parentNode.append(...this.legends);
    const marks = this.ticks("across").flatMap((tick) => groups(tick, "text"));
    this.numbers = marks.every((mark) => /^[−\d.,%]+$/.test(mark.textContent.trim())) ? marks : [];
    const own = groups(this.axes, "text").map((label) => ({ label, x: 0, y: 0 }));
    this.holders = [...own, ...borrowed].map(({ label, x, y }) => {
      const holder = added(this.group, "g");
      move(added(holder, "g", label), x, y);
      return holder;
    });
  }

  // Wraps the long labels, and finds the point of each that is tied to the plot.
  measureLabels(width) {
    this.labels = this.holders.map((holder) => {
      const whole = boxOf(holder);
      if (whole.right < this.box.left) wrap(holder, LABELS_SHARE * width, 0.5);
      else if (whole.bottom < this.box.top + 1) wrap(holder, width - 5 * LINE, 1);
      else if (whole.top > this.box.bottom) wrap(holder, width - 5 * LINE, 0);
      const box = boxOf(holder);
      const side = { start: "left", end: "right" }[holder.querySelector("text[x]")?.style.textAnchor] ?? "x";
      return { holder, box, x: box.height > box.width ? box.x : box[side], y: box.y };
    });
  }

  // Of a scale's numbers, every other one will do.
  thinNumbers(width) {
    const numbers = this.labels.filter(({ holder }) => this.numbers.includes(holder.querySelector("g[id]")));
    if (numbers.length < 6 || this.leastFactor("x") * this.x.length < width / 2) return;
    const dropped = numbers.filter((_, place) => place % 2);
    for (const { holder } of dropped) holder.remove();
    this.labels = this.labels.filter((label) => !dropped.includes(label));
  }

  // The least factor that keeps apart the labels that stand beside each other, or else above each other.
  leastFactor(along) {
    const [direction, start, end, space] = along === "x" ? ["down", "left", "right", 3] : ["across", "top", "bottom", 0];
    const placed = this.labels.filter((label) => this[along].holds(label[along]));
    const needed = (a, b) => 1 + (a.box[end] + space - b.box[start]) / (b[along] - a[along]);
    const meet = (a, b) => b[along] > a[along] + LINE / 2 && overlap(a.box, b.box)[direction];
    const isInMargin = ({ box }) => (along === "x" ? box.top > this.box.bottom : box.right < this.box.left);
    const crowded = placed.filter(isInMargin);
    return largest(crowded, (a) => largest(crowded.filter((b) => meet(a, b)), (b) => needed(a, b)));
  }

  // How far the labels reach beyond each side of the plot, as it is now stretched.
  margins() {
    const reach = (measure) => largest(this.labels, measure, 2);
    const [wider, taller] = [this.x.shift(Infinity), this.y.shift(Infinity)];
    return {
      left: reach(({ box, x }) => this.box.left - box.left - this.x.shift(x)),
      right: reach(({ box, x }) => box.right + this.x.shift(x) - this.box.right - wider),
      top: reach(({ box, y }) => this.box.top - box.top - this.y.shift(y)),
      bottom: reach(({ box, y }) => box.bottom + this.y.shift(y) - this.box.bottom - taller),
    };
  }

  placeAt(left, top) {
    const about = (x, y, wider, taller) => `translate(${x} ${y}) scale(${wider} ${taller}) translate(${-x} ${-y})`;
    this.axes.setAttribute("transform", about(this.box.left, this.box.top, this.x.factor, this.y.factor));
    for (const marker of this.axes.querySelectorAll('g[id^="line2d_"] use, g[id^="PathCollection_"] use')) {
      const [x, y] = ["x", "y"].map((name) => Number(marker.getAttribute(name)));
      marker.setAttribute("transform", about(x, y, 1 / this.x.factor, 1 / this.y.factor));
    }
    for (const { holder, x, y } of this.labels) move(holder, this.x.shift(x), this.y.shift(y));
    move(this.group, left - this.box.left, top - this.box.top);
  }
}

// Copies of the labels that each panel needs in order to stand alone; nothing if the panels cannot be parted.
function labelsToBorrow(panels) {
  const borrowed = panels.map(() => []);
  for (const [place, panel] of panels.entries()) {
    const covers = (other) => other !== panel && Object.values(overlap(other.box, panel.box)).every(Boolean);
    if (panels.some(covers)) return null;
    for (const direction of ["across", "down"]) {
      const lender = panel.lender(direction, panels);
      if (!lender) continue;
      if (!panel.hasTicksOf(lender, direction)) return null;
      const sources = panel.axis[direction].querySelector("text") ? lender.ticks(direction) : [lender.axis[direction]];
      const [x, y] = [panel.box.left - lender.box.left, panel.box.bottom - lender.box.bottom];
      for (const label of sources.flatMap((source) => groups(source, "text"))) {
        borrowed[place].push({ label: label.cloneNode(true), x, y });
      }
    }
  }
  return borrowed;
}

// Gives all the plots one width, in as many columns as suit them. Returns the columns, and the room that each needs.
function chooseColumns(panels, room) {
  const least = largest(panels, (panel) => panel.leastFactor("x") * panel.x.length, NARROWEST_PLOT);
  const wanted = largest(panels, (panel) => 0.8 * panel.x.length, least);
  const stretchTo = (plot) => {
    for (const panel of panels) panel.x.factor = plot / panel.x.length;
    const [left, right] = ["left", "right"].map((side) => largest(panels, (panel) => panel.margins()[side]));
    return { left, plot, cell: left + plot + right };
  };
  const canShare = panels.length > 1 && !panels.some((panel) => panel.legends.length);
  const columns = canShare && 2 * stretchTo(wanted).cell + GAP <= room ? 2 : 1;
  const cell = (room - GAP * (columns - 1)) / columns;
  let layout = stretchTo(cell);
  // A narrower plot may leave more of a title hanging beyond it.
  for (let round = 0; round < 3; round++) layout = stretchTo(Math.max(least, layout.plot + cell - layout.cell));
  return { columns, ...layout };
}

// Changes `svg`, which must be on show, to be about `width` wide. Returns whether it could.
function stackPanels(svg, width) {
  const figure = svg.querySelector("#figure_1");
  const [background, ...parts] = figure.children;
  const [allAxes, legends, texts] = ["axes", "legend", "text"].map((kind) => parts.filter((part) => isKind(part, kind)));
  const isPlain = (axes) => groups(axes, "matplotlib.axis").length === 2;
  if (allAxes.length + legends.length + texts.length < parts.length || !allAxes.length || !allAxes.every(isPlain)) return false;
  const panels = allAxes.map((axes) => new Panel(axes));
  const borrowed = labelsToBorrow(panels);
  if (!borrowed) return false;

  // The figure's own texts are its title, and the names of the axes that all panels share, which each row repeats.
  const upright = texts.filter((text) => boxOf(text).right < panels[0].box.left && boxOf(text).height > boxOf(text).width);
  const level = texts.filter((text) => !upright.includes(text));
  const titles = level.filter((text) => boxOf(text).y < panels[0].box.top);
  const indent = upright.length * (LINE + 4);
  panels.forEach((panel, place) => panel.gatherLabels(borrowed[place]));
  for (const panel of panels) {
    panel.measureLabels(width);
    panel.thinNumbers(width);
    panel.y.factor = Math.max(1, panel.leastFactor("y"));
  }
  const { columns, left, cell } = chooseColumns(panels, width - indent);
  const needed = Math.max(width, indent + columns * (cell + GAP) - GAP);
  for (const text of level) wrap(text, width, 0);
  const boxes = new Map(texts.map((text) => [text, boxOf(text)])); // measuring between changes is slow
  const copyAt = (text, x, y) => {
    const box = boxes.get(text);
    move(added(figure, "g", text.cloneNode(true)), Math.min(Math.max(x - box.x, -box.left), needed - box.right), y - box.y);
  };
  let top = 2;
  const addLine = (text) => {
    copyAt(text, (indent + left + needed) / 2, top + boxes.get(text).height / 2);
    top += boxes.get(text).height + 2;
  };
  titles.forEach(addLine);
  for (const legend of legends) top = flow(legend, width, top);
  for (let first = 0; first < panels.length; first += columns) {
    const row = panels.slice(first, first + columns);
    const height = largest(row, (panel) => panel.y.length * panel.y.factor);
    top += largest(row, (panel) => panel.margins().top);
    for (const text of upright) top += Math.max(0, (boxes.get(text).height - height) / 2 - LINE);
    row.forEach((panel, place) => panel.placeAt(indent + place * (cell + GAP) + left, top));
    for (const text of upright) copyAt(text, LINE / 2 + 1, top + height / 2);
    top += height + largest(row, (panel) => panel.margins().bottom) + 2;
    level.filter((text) => !titles.includes(text)).forEach(addLine);
    for (const legend of row.flatMap((panel) => panel.legends)) top = flow(legend, width, top);
    top += GAP;
  }
  for (const part of [background, ...texts]) part.remove();
  svg.setAttribute("viewBox", `0 0 ${needed} ${top}`);
  for (const size of ["width", "height"]) svg.removeAttribute(size);
  return true;
}
