// One image's win rates along the threat's path, from the arrays that images.py packs.

const LEAST_VOTES = 20; // in one mark; the rate of fewer is mostly chance
const WIN_RATES_HINT =
  `The share of votes for the image's class. Each mark pools the stretch under its bar, with at least ${LEAST_VOTES} ` +
  "votes if the image has so many. A certificate needs the true rate above the dashed half. Votes were placed " +
  "adaptively, so this proves nothing.";

async function unpack({ width, content }) {
  const text = atob(content);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[width](await new Response(stream).arrayBuffer());
}

const unpackedRates = new WeakMap();

async function binsOf(winRates, row) {
  const { low, step, arrays } = winRates;
  if (!unpackedRates.has(winRates)) {
    unpackedRates.set(winRates, Promise.all([arrays.lengths, arrays.places, arrays.losses, arrays.votes].map(unpack)));
  }
  const [lengths, places, losses, votes] = await unpackedRates.get(winRates);
  const start = lengths.subarray(0, row).reduce((sum, length) => sum + length, 0);
  const bins = Array.from({ length: lengths[row] }, (_, n) => start + n);
  return bins.map((bin) => ({ at: low + step * places[bin], wins: votes[bin] - losses[bin], votes: votes[bin] }));
}

// Neighbouring bins are joined until they hold enough votes. Those left over at the end join the last mark.
function pooled(bins) {
  const total = (group, figure) => group.reduce((sum, bin) => sum + figure(bin), 0);
  const votesIn = (group) => total(group, (bin) => bin.votes);
  const groups = [];
  for (const bin of bins) {
    if (!groups.length || votesIn(groups.at(-1)) >= LEAST_VOTES) groups.push([]);
    groups.at(-1).push(bin);
  }
  if (groups.length > 1 && votesIn(groups.at(-1)) < LEAST_VOTES) {
    const rest = groups.pop();
    groups.at(-1).push(...rest);
  }
  return groups.map((group) => ({
    from: group[0].at,
    to: group.at(-1).at,
    at: total(group, (bin) => bin.at * bin.votes) / votesIn(group),
    wins: total(group, (bin) => bin.wins),
    votes: votesIn(group),
  }));
}

function winRateChart({ axis, range }, bins) {
  const marks = pooled(bins);
  const trace = {
    x: marks.map(({ at }) => at),
    y: marks.map(({ wins, votes }) => wins / votes),
    hovertext: marks.map(({ wins, votes }) => `${wins} of ${votes} votes`),
    mode: "markers",
    marker: { size: marks.map(({ votes }) => 3 + 3 * Math.log10(votes)), opacity: 1 },
    error_x: {
      array: marks.map(({ at, to }) => to - at),
      arrayminus: marks.map(({ at, from }) => at - from),
      thickness: 1,
      width: 0,
    },
    cliponaxis: false,
  };
  const half = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 0.5, y1: 0.5, line: { dash: "dash", width: 1 } };
  const layout = {
    xaxis: { title: { text: axis }, range: range && [...range], hoverformat: ".3~r" },
    yaxis: { title: { text: "win rate" }, range: [-0.05, 1.05], tickformat: ".0%" },
    shapes: [half],
  };
  return { traces: [trace], layout };
}
