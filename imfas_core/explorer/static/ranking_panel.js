// The predicted ranking: a row per run, with a chart of its outcome and the baselines' ranks.
//
// A chart has `scaleX`, `ticks`, `title` and `hint`. `getOutcome(run)` is the value that the run's marker
// shows, or null, and `drawRow(position, run, isDetailed)` returns the other elements of its row.

const LABELED_ROW_COUNT = 14; // The number of rows with a label, if not all rows fit.
const MAX_LINEAR_RUN_COUNT = 60;
const MAX_ANIMATED_RUN_COUNT = 120;
const MIN_WIDTH_WITH_RANK_INTERVALS = 380;

function createRankChart(scene, { left, right }) {
  const { trueRanks } = scene;
  const runCount = trueRanks.length;
  const isLinear = runCount <= MAX_LINEAR_RUN_COUNT;
  const transform = isLinear ? (rank) => rank : Math.sqrt;
  const scaleTransformed = createScale(transform(1), transform(runCount), left, right);
  const scaleX = (rank) => scaleTransformed(transform(rank));
  const ticks = [1];
  for (const rank of isLinear ? computeTicks(2, runCount, 5) : [10, 50, 100, 200, 500, 1000, 2000]) {
    if (Number.isInteger(rank) && rank <= runCount && scaleX(rank) - scaleX(ticks.at(-1)) > 22) ticks.push(rank);
  }
  return {
    scaleX,
    ticks,
    title: isLinear ? "true rank" : "true rank (square-root scale)",
    hint: "Dots are true ranks. On the dashed line is exactly right.",
    hasDiagonal: true,
    getOutcome: (run) => trueRanks[run],
    drawRow(position, run, isDetailed) {
      if (!isDetailed) return [];
      if (trueRanks[run]) return [createLine([[scaleX(scene.ranks[0][position][run]), 0], [scaleX(trueRanks[run]), 0]])];
      const text = scene.latest.state[run] === "diverged" ? "will diverge" : "unfinished";
      return [createText((left + right) / 2, 0, text, "middle outlined", { "font-style": "italic" })];
    },
  };
}

function createForecastChart(scene, box, model) {
  const { left, right } = box;
  const { finalScores } = scene;
  const domainScores = finalScores.concat(listDomainForecasts(getOriginalScene(scene)));
  const [low, high] = computeScoreDomain(domainScores, model.isMaximized);
  const scaleX = createScale(low, high, left + 6, right - 6);
  const tickWidth = measureMaxWidth(computeTicks(low, high, 5).map((score) => formatNumber(score, 6))) + 12;
  const outcomeHint = countFinishedRuns(scene) ? " Dots are real final scores." : "";
  return {
    scaleX,
    ticks: computeTicks(low, high, clamp((right - left) / tickWidth, 2, 6)),
    title: `final ${model.metric}`,
    hint: `Bars are 80% intervals of the final score.${outcomeHint} ◀ ▶ off the scale.`,
    getOutcome: (run) => finalScores[run],
    drawRow(position, run, isDetailed) {
      const forecast = getForecast(scene, position, run);
      if (!forecast) return [];
      const [lower, median, upper] = forecast.map((score) => [scaleX(score), 0]);
      const ends = [lower, upper];
      const offScaleEnds = ends.filter((end) => getOverflowDirection(end, box));
      return [
        createLine(ends.map((end) => clampPoint(end, box)), isDetailed ? "interval" : "interval thin"),
        ...offScaleEnds.map((end) => createMarker(end, box, 3, "hollow")),
        isDetailed && createMarker(median, box, 3, "hollow median"),
      ];
    },
  };
}

/** Draw the run's true rank or final score. Beyond the axis it is an arrow, with the value if `isDetailed`. */
function drawOutcome(scene, chart, box, run, isDetailed) {
  const outcome = chart.getOutcome(run);
  if (outcome === null) return [];
  const point = [chart.scaleX(outcome), 0];
  const direction = getOverflowDirection(point, box);
  if (!direction && scene.trueRanks?.[run] === 1) {
    return [createText(point[0], -1, "★", "middle name outcome", { "font-size": 16 })];
  }
  const radius = scene.algorithms.length > MAX_ANIMATED_RUN_COUNT ? 1.6 : 2.6;
  const marker = createMarker(point, box, isDetailed ? 3.5 : radius, "outcome");
  if (!direction || !isDetailed) return [marker];
  const [x, anchor] = direction === "left" ? [box.left + 9, ""] : [box.right - 9, "end"];
  return [marker, createText(x, 0, formatNumber(outcome, 3), `off-scale-value strong outlined ${anchor}`)];
}

/** Return the x of each column, the runs' `labels`, and the box of the chart within a row. */
function computeRankingColumns({ algorithms, columns, labelSets }, width) {
  const runCount = algorithms.length;
  const labels = fitLabels(labelSets, Math.max(width * (columns.p_best ? 0.27 : 0.35), width - 400));
  const nameX = measureText(String(runCount)) + 10;
  const probabilityX = nameX + Math.max(labels.width, 34) + (columns.p_best ? 38 : 0);
  const hasRankIntervals = Boolean(columns.rank_low) && width > MIN_WIDTH_WITH_RANK_INTERVALS;
  const intervalWidth = Math.max(measureText(`${runCount}–${runCount}`), 28) + 8;
  const intervalX = probabilityX + (hasRankIntervals ? intervalWidth : 0);
  const lastValueWidth = measureText("value");
  const baselineXs = [width - lastValueWidth - measureText("halving") / 2, width - lastValueWidth / 2];
  const chartBox = { left: intervalX + 12, right: baselineXs[0] - 20, top: 0, bottom: 0 };
  return { labels, nameX, probabilityX, hasRankIntervals, intervalX, baselineXs, chartBox };
}

/** Return the vertical layout. Rows from `labeledCount` on have no label, and share the height below. */
function computeRankingRows(runCount, height) {
  const [top, maxBottom] = [32, height - 34];
  const labeledCount = runCount * LINE_HEIGHT <= maxBottom - top ? runCount : Math.min(LABELED_ROW_COUNT, runCount);
  const isTruncated = runCount > labeledCount;
  const rowHeight = Math.min(isTruncated ? 18 : 36, (maxBottom - top) / labeledCount);
  const dividerY = top + labeledCount * rowHeight;
  const scaleUnlabeled = createScale(labeledCount, runCount - 1, dividerY + 10, maxBottom - 6);
  const getRowY = (rowIndex) => (rowIndex < labeledCount ? top + (rowIndex + 0.5) * rowHeight : scaleUnlabeled(rowIndex));
  return { top, bottom: isTruncated ? maxBottom : dividerY, labeledCount, isTruncated, rowHeight, dividerY, getRowY };
}

function createHeading(x, anchor, ...lines) {
  return lines.map((text, index) => createText(x, 34 - 12 * (lines.length - index), text, `heading ${anchor}`));
}

/** `rowYs` maps an algorithm to its row's latest y. Rows start there, so that a new scene shows as motion. */
function createRankingPanel({ model, scene, order }, width, height, rowYs) {
  const { algorithms, trueRanks, columns } = scene;
  const runCount = algorithms.length;
  const { top, bottom, labeledCount, isTruncated, rowHeight, dividerY, getRowY } = computeRankingRows(runCount, height);
  const { labels, nameX, probabilityX, hasRankIntervals, intervalX, baselineXs, chartBox } = computeRankingColumns(scene, width);
  // Without a forecast or true ranks there is no chart, and the rows show the latest scores.
  const createChart = columns.forecast ? createForecastChart : trueRanks && createRankChart;
  const chart = createChart?.(scene, chartBox, model);

  const toRowStyle = (y) => `transform: translateY(${y}px)`;
  const rows = [];
  order.forEach((run, rowIndex) => {
    const style = toRowStyle(rowYs.get(algorithms[run]) ?? getRowY(rowIndex));
    rows[run] = createSvg("g", { "data-algorithm": algorithms[run], style });
  });
  const chartAxis = chart && [
    ...chart.ticks.flatMap((tick) => [
      createLine([[chart.scaleX(tick), top], [chart.scaleX(tick), bottom]], "grid"),
      createText(chart.scaleX(tick), bottom + 11, formatNumber(tick, 6), "middle tick"),
    ]),
    createText((chartBox.left + chartBox.right) / 2, bottom + 27, chart.title, "middle"),
    chart.hasDiagonal && createLine(range(runCount).map((index) => [chart.scaleX(index + 1), getRowY(index)]), "dashed"),
  ];
  const background = [
    ...createHeading(0, "", "rank"),
    ...(columns.p_best ? createHeading(probabilityX, "end", "chance", "to win") : []),
    ...(hasRankIntervals ? createHeading(intervalX, "end", "80%", "ranks") : []),
    ...createHeading(baselineXs[0], "middle", "halving"),
    ...createHeading(baselineXs[1], "middle", "last", "value"),
    ...(chartAxis ?? createHeading(chartBox.left, "", "latest score")),
    isTruncated && createLine([[0, dividerY + 2], [width, dividerY + 2]], "grid"),
    isTruncated && createText(0, dividerY + 16, `${labeledCount + 1} to ${runCount}`),
    createGroup(runCount <= MAX_ANIMATED_RUN_COUNT ? "animated" : "", ...rows),
  ];

  function drawRowText({ position }, run) {
    const rankInterval = hasRankIntervals && formatInterval(columns.rank_low[position][run], columns.rank_high[position][run], "–");
    return [
      createSvg("rect", { class: "row-background", y: 1 - rowHeight / 2, width, height: rowHeight - 2, rx: 4 }),
      createText(nameX - 6, 0, scene.ranks[0][position][run], "end rank"),
      labels.create(run, nameX, 0, "name"),
      columns.p_best && createText(probabilityX, 0, formatPercent(columns.p_best[position][run]), "end probability"),
      rankInterval && createText(intervalX, 0, rankInterval, "end rank-interval"),
    ];
  }

  function drawRowChart(frame, run, isLabeled) {
    const endState = getEndState(frame, run);
    if (endState || !chart) {
      const text = endState || (formatLatestScore(frame, run) ?? "none yet");
      return [isLabeled && createText(chartBox.left, 0, text, "outlined")];
    }
    const isDetailed = isLabeled || run === frame.markedRun;
    return [...chart.drawRow(frame.position, run, isDetailed), ...drawOutcome(scene, chart, chartBox, run, isDetailed)];
  }

  /** `baselineRanks` has null for a baseline that ties all runs. */
  function drawBaselineRanks({ topCount }, baselineRanks, run, isLabeled) {
    return baselineRanks.flatMap((ranks, baselineIndex) => {
      const isTop = ranks !== null && ranks[run] <= topCount;
      const x = baselineXs[baselineIndex];
      const { color } = model.methods[baselineIndex + 1];
      return [
        isTop && createCircle([x, 0], isLabeled ? Math.min(8, rowHeight / 2) : 3.5, "", { color }),
        isLabeled && createText(x, 0.5, ranks?.[run] ?? "·", isTop ? "middle badge" : "middle"),
      ];
    });
  }

  const rowIndices = [];
  function draw(frame) {
    const { position, markedRun } = frame;
    const [modelRanks, ...otherRanks] = scene.ranks.map((ranksByPosition) => ranksByPosition[position]);
    const baselineRanks = otherRanks.map((ranks) => (ranks.some((rank) => rank > 1) ? ranks : null));
    frame.order.forEach((run, rowIndex) => {
      const isLabeled = rowIndex < labeledCount;
      rowIndices[run] = rowIndex;
      rowYs.set(algorithms[run], getRowY(rowIndex));
      rows[run].replaceChildren();
      fillElement(rows[run], { class: `row ${frame.getHighlight(run)}`, style: toRowStyle(getRowY(rowIndex)) },
        ...(isLabeled ? drawRowText(frame, run) : []),
        ...drawRowChart(frame, run, isLabeled),
        ...drawBaselineRanks(frame, baselineRanks, run, isLabeled));
    });
    if (markedRun === null || rowIndices[markedRun] < labeledCount) return [];
    const labelY = Math.max(getRowY(rowIndices[markedRun]), dividerY + 30);
    return [
      createText(nameX - 6, labelY, modelRanks[markedRun], "end marked outlined"),
      labels.create(markedRun, nameX, labelY, "marked outlined"),
    ];
  }

  function findRun(x, y) {
    if (y < top || y > bottom) return null;
    // Rows without a label are too thin to point at, so the distance to their markers counts too.
    const usesMarkers = y > dividerY && x > chartBox.left - 8 && x < chartBox.right + 8;
    return findMinimum(range(runCount), (run) => {
      const markerX = usesMarkers && trueRanks?.[run] ? chart.scaleX(chart.getOutcome(run)) : null;
      const offsetX = markerX === null ? 0 : x - clamp(markerX, chartBox.left, chartBox.right);
      return Math.hypot(offsetX, y - getRowY(rowIndices[run]));
    });
  }

  const reason = scene.status === "flat" ? "All final scores are equal" : "Fewer than three runs have finished";
  return { hint: chart?.hint ?? `${reason}, so there is no true ranking.`, background, draw, findRun };
}
