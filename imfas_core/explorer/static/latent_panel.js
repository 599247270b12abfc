// The hidden states on their first two principal components: a path per run, or one for the dataset.

const MAX_RUNS_WITH_PATH = 200;
const MAX_STEPS_WITH_MARKER = 30;
const MIN_ANNOTATION_DISTANCE = 38;

/** `extent` is [[minX, maxX], [minY, maxY]] in the components' units. */
function createLatentAxes(explainedVariance, extent, width, height) {
  const box = { left: 18, right: width - 2, top: 6, bottom: height - 18 };
  const { left, right, top, bottom } = box;
  const scaleX = createScale(...extent[0], left + 22, right - 22);
  const scaleY = createScale(...extent[1], bottom - 18, top + 18);
  const [firstPercent, secondPercent] = explainedVariance.map(formatPercent);
  const axes = [
    createLine([[left, top], [left, bottom], [right, bottom]], "grid"),
    createText((left + right) / 2, height - 7, `component 1: ${firstPercent} of variance`, "middle"),
    createVerticalText(6, (top + bottom) / 2, `component 2: ${secondPercent}`),
  ];
  return { box, axes, toPixels: ([x, y]) => [scaleX(x), scaleY(y)] };
}

function computeExtent(points) {
  return [0, 1].map((axis) => {
    const sorted = Float64Array.from(points, (point) => point[axis]).sort();
    return [sorted[0], sorted.at(-1)];
  });
}

function createRunLatentPanel({ model, scene }, width, height) {
  // Position 0 is left out: no score has been read there.
  const statePaths = scene.runPaths.map((path) => path.slice(1));
  const runCount = statePaths.length;
  const labels = fitLabels(scene.labelSets, width * 0.28);
  const extent = computeExtent(statePaths.flat());
  const { box, axes, toPixels } = createLatentAxes(scene.explainedVariance, extent, width - labels.width - 4, height);
  const paths = statePaths.map((path) => path.map(toPixels));
  const density = { style: `--density: ${clamp(2.5 / Math.sqrt(runCount), 0.1, 0.7)}` };
  let currentPoints = [];

  function draw({ position, highlightedRuns, getHighlight }) {
    currentPoints = position ? paths.map((path) => path[position - 1]) : [];
    if (!position) return [createText(box.right / 2, height / 2, "Nothing read yet", "middle outlined")];
    const radius = runCount > 100 ? 1.4 : 2.4;
    const drawPath = (run) => {
      const highlight = getHighlight(run);
      return createGroup(`run ${highlight}`,
        highlight && createLine(paths[run], "future"),
        (highlight || runCount <= MAX_RUNS_WITH_PATH) && createLine(paths[run].slice(0, position), "observed"),
        createCircle(currentPoints[run], highlight ? 4 : radius));
    };
    const anchors = highlightedRuns.map((run) => ({ run, y: currentPoints[run][1] }));
    return [
      createSvg("g", density, ...range(runCount).filter((run) => !getHighlight(run)).map(drawPath)),
      ...highlightedRuns.map(drawPath),
      ...stackLabels(anchors, box.top + 4, box.bottom).map(({ run, y }) =>
        createGroup(getHighlight(run),
          createLine([currentPoints[run], [box.right, y]], "connector"),
          labels.create(run, box.right + 3, y, "name"))),
    ];
  }

  function findRun(x, y) {
    const distances = currentPoints.map(([pointX, pointY]) => Math.hypot(x - pointX, y - pointY));
    const nearestRun = findMinimum(range(distances.length), (run) => distances[run]);
    return distances[nearestRun] < HOVER_RADIUS ? nearestRun : null;
  }

  return { hint: `The LSTM's hidden state: a path per ${model.noun}.`, background: axes, draw, findRun };
}

/** Return the corner of `box` where a legend of `legendWidth` pixels covers the fewest of `points`. */
function chooseLegendCorner(box, legendWidth, points) {
  const corners = [box.top + 4, box.bottom - 48].flatMap((y) => [
    { x: box.left + 6, y, xDirection: 1 },
    { x: box.right, y, xDirection: -1 },
  ]);
  const countCovered = (corner) =>
    points.filter(([x, y]) => Math.abs(x - corner.x) < legendWidth + 12 && Math.abs(y - corner.y - 20) < 42).length;
  return findMinimum(corners, countCovered);
}

/** Annotate `path` with the marked run's predicted rank, at the latest positions that are far enough apart. */
function drawRankAnnotations({ scene, position, markedRun }, path, box) {
  const annotations = [];
  for (const step of range(position + 1).reverse()) {
    const [x, y] = clampPoint(path[step], box);
    const isClear = annotations.every((other) => Math.hypot(other.x - x, other.y - y) > MIN_ANNOTATION_DISTANCE);
    if (isClear) annotations.push({ x, y, rank: scene.ranks[0][step][markedRun] });
  }
  return annotations.map(({ x, y, rank }) => {
    const offset = y > box.bottom - 24 ? -16 : 16;
    const textX = clamp(x, box.left + 12, box.right - 14);
    return createText(textX, y + offset, formatOrdinal(rank), "middle outlined marked");
  });
}

function createDatasetLatentPanel({ model, scene }, width, height) {
  const history = model.historyStates;
  const original = getOriginalScene(scene);
  const extent = computeExtent([...scene.pathCorners, ...original.pathCorners]);
  const { box, axes, toPixels } = createLatentAxes(history.explainedVariance, extent, width, height);
  const historyPaths = history.paths.map((points) => points.map(toPixels));
  const path = scene.datasetPath.map(toPixels);
  const originalPath = scene.whatIf && original.datasetPath.map(toPixels);
  const background = [
    ...axes,
    createClip(box,
      ...historyPaths.map((points) => createLine(points, "history")),
      createLine(path, "dataset-path top", { opacity: 0.3, "stroke-width": 1.5 })),
  ];

  const legendWidth = Math.min(width * 0.5, 150);
  const legend = chooseLegendCorner(box, legendWidth, path);
  const legendClass = legend.xDirection > 0 ? "outlined" : "outlined end";

  function drawNeighbors(position) {
    const neighbors = scene.neighbors[position];
    if (!neighbors.length) return [];
    const elements = neighbors.flatMap(({ name, point }, index) => {
      const y = legend.y + LINE_HEIGHT * (index + 1);
      const nameEnd = legend.x + legend.xDirection * Math.min(0.94 * measureText(name) + 4, legendWidth);
      return [
        createLine([clampPoint(toPixels(point), box), [nameEnd, y]], "connector"),
        createMarker(toPixels(point), box, 3, "hollow cursor"),
        createText(legend.x, y, name, `neighbor strong ${legendClass}`),
      ];
    });
    return [...elements, createText(legend.x, legend.y, "nearest past datasets", legendClass)];
  }

  function draw(frame) {
    const { position, prefix, markedRun } = frame;
    const earlierPoints = path.length > MAX_STEPS_WITH_MARKER ? [] : path.slice(1, position);
    return [
      createClip(box,
        ...historyPaths.map((points) => createCircle(points[prefix] ?? points.at(-1), 1.8, "", { opacity: 0.75 })),
        createLine(path.slice(0, position + 1), "top", { "stroke-width": 2.4 }),
        ...earlierPoints.map((point) => createCircle(point, 2.6, "top"))),
      ...drawNeighbors(position),
      createMarker(path[0], box, 3.5, "hollow top"),
      createMarker(path[position], box, 5, "current top"),
      // The original lies above the marker, which would hide a small difference.
      originalPath && createClip(box, createLine(originalPath, "dashed original-path", { "stroke-width": 1.5 })),
      originalPath && createMarker(originalPath[position], box, 2.5, "hollow original-path"),
      ...(markedRun === null ? [] : drawRankAnnotations(frame, path, box)),
    ];
  }

  const hint = `The LSTM's hidden state. Gray: ${formatCount(history.count, "past dataset")}. ▶ off the scale.`;
  return { hint, background, draw };
}
