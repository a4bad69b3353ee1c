// The three charts of a queue, drawn from a series of `/api/samples`.

import { h } from "./dom.js";
import { compact, duration, secondsBetween } from "./format.js";

const [WIDTH, HEIGHT] = [300, 60];
// A young server has less to show than it will keep, and stretches that over at least this long.
const SHORTEST_SPAN_SECONDS = 30;

const CHARTS = [
  { title: "Depth", lines: { backlog: "ready" }, format: compact },
  {
    title: "Throughput",
    lines: { committed_per_second: "out", enqueued_per_second: "in" },
    format: (rate) => `${compact(rate)}/s`,
  },
  { title: "Age", lines: { oldest_age_seconds: "oldest" }, format: duration },
];

const peakOf = ({ lines }, series) =>
  Math.max(0, ...Object.keys(lines).flatMap((name) => series[name]));
const spanOf = ({ at }) =>
  Math.max(SHORTEST_SPAN_SECONDS, secondsBetween(at[0] ?? 0, at.at(-1) ?? 0));

function plot(chart, series) {
  const [peak, span] = [peakOf(chart, series) || 1, spanOf(series)];
  const x = (time) => (WIDTH * (1 - secondsBetween(time, series.at.at(-1)) / span)).toFixed(1);
  const y = (value) => (HEIGHT - 1 - ((HEIGHT - 3) * value) / peak).toFixed(1);
  const line = (name, order) => {
    const points = series[name].map((value, at) => `${x(series.at[at])} ${y(value)}`);
    // A rate needs two samples, so the first has none.
    const from = name.endsWith("_per_second") ? 1 : 0;
    if (points.length - from < 2) return null;
    const d = `M${points.slice(from).join("L")}`;
    return order > 0
      ? h("path.second", { d })
      : [h("path.area", { d: `${d}V${HEIGHT}H${x(series.at[from])}Z` }), h("path.first", { d })];
  };
  const label = `${chart.title}, at most ${chart.format(peakOf(chart, series))}`;
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h(
    "svg.plot",
    { ...frame, role: "img", "aria-label": label },
    Object.keys(chart.lines).map(line),
  );
}

function latest(chart, series) {
  const reading = ([name, label], order) =>
    h(
      order ? "span.second" : "span.first",
      h("b", chart.format(series[name].at(-1) ?? 0)),
      ` ${label}`,
    );
  return h("span.readings", Object.entries(chart.lines).map(reading));
}

/** Columns for a `grid`, whose items `seriesOf` has a series for. */
export function chartColumns(seriesOf) {
  const cell = (chart) => (item) => [plot(chart, seriesOf(item)), latest(chart, seriesOf(item))];
  return CHARTS.map((chart) => [chart.title, cell(chart), "chart"]);
}

export function largeCharts(series) {
  const figure = (chart) =>
    h(
      "figure",
      h("figcaption", chart.title, latest(chart, series)),
      plot(chart, series),
      h(
        "small",
        h("span", `last ${duration(spanOf(series))}`),
        h("span", `peak ${chart.format(peakOf(chart, series))}`),
      ),
    );
  return h("div.charts", CHARTS.map(figure));
}
