// Scales, ticks and the placement of labels. A box is { left, right, top, bottom } in pixels.

const LINE_HEIGHT = 13;
const MAX_COORDINATE = 1e5; // Browsers do not draw paths with much larger coordinates.
const OUTLIER_RANGE_FACTOR = 1.5;
const MAX_LABEL_WIDTH_FACTOR = 1.4;

const textContext = document.createElement("canvas").getContext("2d");
textContext.font = 'bold 11px "Helvetica Neue", Arial, sans-serif';

function range(count) {
  return [...Array(count).keys()];
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function findMinimum(items, getKey) {
  return items.reduce((best, item) => (getKey(item) < getKey(best) ? item : best), items[0]);
}

/** Return the linear map from [low, high] to [start, end]. It extrapolates. */
function createScale(low, high, start, end) {
  return (value) => {
    const fraction = low === high ? 0.5 + Math.sign(value - low) : (value - low) / (high - low);
    return clamp(start + (end - start) * fraction, -MAX_COORDINATE, MAX_COORDINATE);
  };
}

function clampPoint([x, y], { left, right, top, bottom }) {
  return [clamp(x, left, right), clamp(y, top, bottom)];
}

/** Return the side on which the point lies outside the box, or null if it is inside. */
function getOverflowDirection([x, y], { left, right, top, bottom }) {
  const overflows = { left: left - x, right: x - right, up: top - y, down: y - bottom };
  const direction = findMinimum(Object.keys(overflows), (side) => -overflows[side]);
  return overflows[direction] > 0.01 ? direction : null;
}

/** Return at most about `count` round values in [low, high]. */
function computeTicks(low, high, count) {
  if (!(high > low)) return [low];
  const minStep = (high - low) / count;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].map((multiple) => multiple * magnitude).find((size) => size >= minStep);
  const firstIndex = Math.ceil(low / step);
  const lastIndex = Math.floor(high / step + 1e-9);
  return range(lastIndex - firstIndex + 1).map((offset) => (firstIndex + offset) * step);
}

/** Return an axis domain for `scores` without the bad outliers, which would flatten the other scores. */
function computeScoreDomain(scores, isMaximized) {
  const sorted = Float64Array.from(scores.filter((score) => score !== null)).sort();
  const getQuantile = (level) => sorted[Math.round(level * (sorted.length - 1))] ?? level;
  const [minimum, maximum] = [getQuantile(0), getQuantile(1)];
  const bestScoresRange = isMaximized ? maximum - getQuantile(0.2) : getQuantile(0.8) - minimum;
  const maxRange = OUTLIER_RANGE_FACTOR * bestScoresRange || Infinity;
  if (isMaximized) return [Math.max(minimum, maximum - maxRange), maximum];
  return [minimum, Math.min(maximum, minimum + maxRange)];
}

function measureText(text) {
  return textContext.measureText(text).width;
}

function measureMaxWidth(texts) {
  return texts.reduce((maxWidth, text) => Math.max(maxWidth, measureText(text)), 0);
}

/**
 * Choose the first of `labelSets` (longest labels first) that fits in `preferredWidth` pixels. Labels may take
 * more width, rather than lose what distinguishes them and be numbered.
 * Return its `width`, and `create(run, x, y, className)`, which makes the label of one run.
 */
function fitLabels(labelSets, preferredWidth) {
  const maxWidth = MAX_LABEL_WIDTH_FACTOR * preferredWidth;
  const fitsIn = (width) => ({ labels }) => measureMaxWidth(labels) <= width;
  const distinctSets = labelSets.filter(({ isNumbered }) => !isNumbered);
  const { labels: texts } =
    distinctSets.find(fitsIn(preferredWidth)) ??
    distinctSets.findLast(fitsIn(maxWidth)) ??
    labelSets.find(fitsIn(maxWidth)) ??
    labelSets.at(-1);
  const condensed = { textLength: maxWidth, lengthAdjust: "spacingAndGlyphs" };
  const attributes = texts.map((text) => (measureText(text) > maxWidth ? condensed : {}));
  return {
    width: Math.min(measureMaxWidth(texts), maxWidth),
    create: (run, x, y, className) => createText(x, y, texts[run], className, attributes[run]),
  };
}

/** Sort `labels` by `y`, and move them to one line each within [minY, maxY]. Changes them in place. */
function stackLabels(labels, minY, maxY) {
  labels.sort((first, second) => first.y - second.y);
  for (const label of labels) {
    label.y = Math.max(label.y, minY);
    minY = label.y + LINE_HEIGHT;
  }
  for (const label of labels.toReversed()) {
    label.y = Math.min(label.y, maxY);
    maxY = label.y - LINE_HEIGHT;
  }
  return labels;
}
