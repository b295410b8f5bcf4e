// Drawing with Plotly. Labels arrive escaped; nothing here puts a user's text into one.

const CHART_OPTIONS = {
  displaylogo: false,
  modeBarButtons: [["toImage", "resetScale2d"]],
  toImageButtonOptions: { format: "svg", filename: "chart" },
};

function fitChart(plot) {
  const { clientWidth: width, clientHeight: height } = plot;
  if (plot.data && width && (plot.layout.width !== width || plot.layout.height !== height)) {
    Plotly.relayout(plot, { width, height });
  }
}

const chartSizes = new ResizeObserver((entries) => entries.forEach((entry) => fitChart(entry.target)));

function drawChart(plot, { traces, layout }) {
  const axis = (own) => ({
    automargin: true,
    gridcolor: "#e8ecf0",
    linecolor: "#8a94a0",
    zeroline: false,
    ...own,
    title: { standoff: 8, ...own.title },
  });
  const style = {
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { l: 56, r: 12, t: 12, b: 40 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1c2530" },
    colorway: ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e6b000", "#56b4e9", "#1c2530"],
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    uirevision: "kept", // the reader's zoom outlives new data
  };
  chartSizes.observe(plot);
  const whole = { ...style, ...layout, xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis) };
  return Plotly.react(plot, traces, whole, CHART_OPTIONS);
}

for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    document.body.classList.toggle("printing", event === "beforeprint");
    document.querySelectorAll(".plot").forEach(fitChart);
  });
}
