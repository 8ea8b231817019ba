// Charts over steps, as SVG. A series is {run, spans, mean, low, high}: a span is a point's [first, last] step.

const MARGIN = { top: 10, right: 14, bottom: 34 };
const middle = ([first, last]) => (first + last) / 2;
const spanName = ([first, last]) =>
  first === last ? `step ${count(first)}` : `steps ${count(first)}–${count(last)}`;

/** Round values, about `wanted` of them, from at or under `low` to at or over `high`. */
function ticks(low, high, wanted, least = 0) {
  const rough = Math.max((high - low) / wanted, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / gap + 1e-9);
  return Array.from({ length: Math.ceil(high / gap - 1e-9) - first + 1 }, (_, index) => (first + index) * gap);
}

function valueTicks(series, { share, target, top, bars }) {
  if (share && !top) return [0, 0.25, 0.5, 0.75, 1];
  const values = series.flatMap((one) => [one.mean, one.low ?? [], one.high ?? []].flat());
  const known = [...values, target, top].filter((value) => value != null);
  let [low, high] = [Math.min(...known), Math.max(...known)];
  if (high - low <= 1e-4 * Math.abs(high) || (low > 0 && low < high / 2)) {
    [low, high] = [Math.min(0, low), Math.max(0, high)];
  }
  return ticks(low, high > low ? high : 1, bars ? 2 : 4);
}

/** The indices of each unbroken stretch of values: a step that was not measured leaves a gap. */
function stretches(values) {
  const found = [[]];
  values.forEach((value, index) => (value == null ? found.push([]) : found.at(-1).push(index)));
  return found.filter((stretch) => stretch.length);
}

function lineMarks({ run, spans, mean, low, high }, x, y) {
  const style = pen(RUNS.indexOf(run));
  const points = (indices, values) => indices.map((i) => `${x(middle(spans[i]))},${y(values[i])}`).join(" ");
  const dot = (i) => svg("circle", { cx: x(middle(spans[i])), cy: y(mean[i]), r: 2.6, fill: style.stroke });
  return stretches(mean).map((indices) => [
    low != null &&
      svg("polygon", {
        points: `${points(indices, high)} ${points([...indices].reverse(), low)}`,
        fill: style.stroke,
        opacity: 0.15,
      }),
    svg("polyline", { points: points(indices, mean), ...style }),
    (indices.length === 1 || spans.length <= 30) && indices.map(dot),
  ]);
}

function barMarks({ spans, mean }, x, y) {
  return spans.map(([first, last], index) => {
    const room = x(last + 0.5) - x(first - 0.5);
    const [width, height] = [Math.min(0.8 * room, 48), Math.max(1.5, y(0) - y(mean[index]))];
    const place = { x: x((first + last) / 2) - width / 2, y: y(0) - height, width, height };
    return mean[index] > 0 && svg("rect", { ...place, fill: "var(--bar)" });
  });
}

function draw(plot, series, options) {
  const { clientWidth: width, clientHeight: height } = plot;
  const format = options.share ? percent : number;
  const levels = valueTicks(series, options);
  const labels = levels.map((level) => format(level, 6));
  const left = 28 + 6.3 * Math.max(...labels.map((label) => label.length));
  const [right, floor] = [width - MARGIN.right, height - MARGIN.bottom];
  const from = Math.min(...series.map((one) => one.spans[0][0])) - 0.5;
  const to = Math.max(...series.map((one) => one.spans.at(-1)[1])) + 0.5;
  const x = (step) => left + ((step - from) / (to - from)) * (right - left);
  const y = (value) => floor - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (floor - MARGIN.top);
  const rule = (value, name) => svg("path", { class: name, d: `M${left} ${y(value)}H${right}` });
  const text = (words, x, y, anchor, more) => svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const labelWidth = to < 1000 ? 36 : 48;
  const steps = ticks(from, to, Math.max(2, (right - left) / labelWidth), 1).filter((step) => step > from && step < to);
  const cursor = svg("path", { class: "cursor" });
  const tip = Object.assign(el("div.tip"), { hidden: true });

  const picture = svg(
    "svg",
    { width, height, role: "img", "aria-label": `${options.title}: ${options.unit}, by step` },
    levels.map((level, index) => [rule(level, "grid"), text(labels[index], left - 6, y(level) + 4, "end")]),
    steps.map((step) => text(count(step), x(step), floor + 15, "middle")),
    text("step", (left + right) / 2, height - 4, "middle"),
    text(options.unit, -(MARGIN.top + floor) / 2, 10, "middle", { transform: "rotate(-90)" }),
    options.target != null && rule(options.target, "target"),
    series.map((one) => (options.bars ? barMarks : lineMarks)(one, x, y)),
    cursor,
  );
  fill(plot, [picture, tip]);

  plot.onpointermove = plot.onpointerdown = (event) => {
    const at = Math.min(right - 1, Math.max(left + 1, event.clientX - plot.getBoundingClientRect().left));
    const step = Math.round(from + ((at - left) / (right - left)) * (to - from));
    const lines = series.map(({ run, spans, mean, low, high }) => {
      const i = spans.findIndex(([first, last]) => first <= step && step <= last);
      if (i < 0) return null;
      const range = low?.[i] != null && ` (${format(low[i])} to ${format(high[i])})`;
      return el("div", SEVERAL && [runName(run), ", "], `${spanName(spans[i])}: `, el("b", format(mean[i], 4)), range);
    });
    cursor.setAttribute("d", `M${x(step)} ${MARGIN.top}V${floor}`);
    Object.assign(fill(tip, lines).style, at > width / 2 ? { left: 0, right: "auto" } : { left: "auto", right: 0 });
    tip.hidden = !lines.some(Boolean);
  };
  plot.onpointerleave = () => {
    tip.hidden = true;
    cursor.removeAttribute("d");
  };
}

/** Options: title, unit, and any of share (a percentage), target (a dashed rule), top (a value to include), bars. */
function chart(series, options) {
  const plot = el("div.plot");
  plot.style.height = options.bars ? "140px" : "170px";
  new ResizeObserver(() => plot.clientWidth && draw(plot, series, options)).observe(plot);
  return plot;
}

/** The charts of one shelf of the report, each with a line for every run that measured it. */
function shelf(name) {
  const figures = REPORT.charts.filter((one) => one.shelf === name).map((one) => {
    const measured = RUNS.filter((run) => Object.hasOwn(run.curves, one.key));
    const series = measured.map((run) => ({ run, spans: run.spans, ...run.curves[one.key] }));
    return el("figure.card", el("figcaption", one.title), chart(series, one));
  });
  const legend = SEVERAL && el("div.row", RUNS.map(runName));
  return figures.length ? el("div.stack", legend, el(`div.charts.${name}`, figures)) : null;
}
