// The learning curves, with the forecasts of the highlighted runs.

const HOVER_RADIUS = 14;

/** Return the x of `fidelity`, interpolated on an axis where `fidelities` are evenly spaced. */
function locateFidelity(fidelity, fidelities, scaleX) {
  const step = fidelities.findIndex((value) => value >= fidelity);
  if (step < 0) return scaleX(fidelities.length);
  if (fidelity === fidelities[step]) return scaleX(step + 1);
  return createScale(fidelities[step - 1] ?? 0, fidelities[step], scaleX(step), scaleX(step + 1))(fidelity);
}

/** Return the vertical distance from (x, y) to a polyline, or the distance to its nearer end. */
function measureCurveDistance(points, x, y) {
  const nextIndex = points.findIndex(([pointX]) => pointX >= x);
  if (nextIndex > 0) {
    const [[startX, startY], [endX, endY]] = [points[nextIndex - 1], points[nextIndex]];
    return Math.abs(y - createScale(startX, endX, startY, endY)(x));
  }
  const end = points.at(nextIndex);
  return end ? Math.hypot(x - end[0], y - end[1]) : Infinity;
}

function formatCurvesHint(model, scene, hasOffScaleValues) {
  const hasUnfinishedRuns = scene.trueRanks?.includes(null);
  return [
    `One per ${model.noun}${model.isBestSoFar ? ", the best so far" : ""}.`,
    scene.columns.forecast && "Fans are forecasts.",
    scene.trueRanks && (hasUnfinishedRuns ? "★ best finished." : "★ ends best."),
    listDivergedRuns(scene).length && "× diverged.",
    hasOffScaleValues && `${model.isMaximized ? "▼" : "▲"} off the scale.`,
  ].filter(Boolean).join(" ");
}

function createCurvesPanel({ model, scene }, width, height) {
  const { fidelities, trueRanks } = scene;
  const [stepCount, runCount] = [fidelities.length, scene.algorithms.length];
  const original = getOriginalScene(scene);
  const domainScores = original.scores.flat().concat(listDomainForecasts(original));
  const [low, high] = computeScoreDomain(domainScores, model.isMaximized);
  const scoreTicks = computeTicks(low, high, 6);

  const labels = fitLabels(scene.labelSets, width * 0.28);
  const left = 22 + measureMaxWidth(scoreTicks.map((score) => formatNumber(score, 6)));
  const box = { left, right: width - labels.width - 25, top: 18, bottom: height - 34 };
  const { right, top, bottom } = box;
  const clipBox = { ...box, right: right + 4 };
  const scaleX = createScale(0, stepCount, left, right);
  const scaleY = createScale(low, high, bottom - 5, top + 4);
  // A point is [x, y, step].
  const toPoints = (scores) =>
    scores.flatMap((score, step) => (score === null ? [] : [[scaleX(step + 1), scaleY(score), step]]));
  const curves = scene.scores.map(toPoints);

  const tickWidth = measureMaxWidth(fidelities.map((fidelity) => formatFidelity(fidelity, 3))) + 8;
  const tickStride = Math.ceil(tickWidth / (scaleX(1) - scaleX(0)));
  const tickSteps = range(stepCount).filter((step) => (stepCount - 1 - step) % tickStride === 0);
  const direction = model.isMaximized ? "higher" : "lower";
  const background = [
    ...scoreTicks.flatMap((score) => [
      createLine([[left, scaleY(score)], [right, scaleY(score)]], "grid"),
      createText(left - 5, scaleY(score), formatNumber(score, 6), "end"),
    ]),
    ...tickSteps.map((step) =>
      createText(scaleX(step + 1), bottom + 11, formatFidelity(fidelities[step], 3), "middle tick")),
    createText((left + right) / 2, height - 7, "fidelity", "middle"),
    createVerticalText(6, (top + bottom) / 2, `${model.metric}, ${direction} is better`),
    createLine([[right, top], [right, bottom]], "dashed"),
    createText(right, 9, "final", "middle"),
    createSvg("g", { style: `--density: ${clamp(6 / Math.sqrt(runCount), 0.25, 1)}` },
      createClip(clipBox, ...curves.map((points) => createLine(points, "future")))),
  ];

  function drawRuns({ position, prefix, getHighlight }, runs) {
    const [lines, markers] = [[], []];
    for (const run of runs) {
      const highlight = getHighlight(run);
      const observed = curves[run].filter(([, , step]) => step < prefix);
      const forecast = highlight && observed.length && getForecast(scene, position, run);
      const [lower, median, upper] = forecast ? forecast.map((score) => [right, scaleY(score)]) : [];
      lines.push(createGroup(highlight,
        forecast && createLine([observed.at(-1), lower, upper], "forecast-area"),
        forecast && createLine([lower, upper], "forecast-interval"),
        highlight && createLine(curves[run], "future"),
        observed.length > 1 && createLine(observed, "observed")));
      if (!observed.length) continue;
      const radius = runCount > 100 ? 1.2 : 2;
      markers.push(createMarker(observed.at(-1), box, highlight ? 3.5 : radius, highlight));
      if (!forecast) continue;
      const offScaleEnds = [lower, upper].filter((end) => getOverflowDirection(end, box));
      markers.push(...[...offScaleEnds, median].map((point) => createMarker(point, box, 3, `hollow ${highlight}`)));
    }
    return [createClip(clipBox, ...lines), ...markers];
  }

  /** Label the highlighted runs and the best one, at the final score or else at its forecast. */
  function drawLabels({ position, highlightedRuns, getHighlight }) {
    const runs = [...new Set(highlightedRuns.concat(trueRanks?.indexOf(1) ?? []))];
    const anchors = runs.filter((run) => curves[run].length).map((run) => {
      const forecast = scene.finalScores[run] === null && getForecast(scene, position, run);
      const point = forecast ? [right, scaleY(forecast[1])] : curves[run].at(-1);
      return { run, point, y: clamp(point[1], top, bottom) };
    });
    return stackLabels(anchors, top + 4, bottom).map(({ run, point, y }) => {
      const start = clampPoint(point, box);
      const isBest = trueRanks?.[run] === 1;
      return createGroup(getHighlight(run),
        getOverflowDirection(point, box) && createMarker(point, box),
        createLine([start, [right + 2, start[1]], [right + 9, y]], "connector"),
        isBest && createText(right + 11, y, "★", "name"),
        labels.create(run, right + (isBest ? 23 : 11), y, "name"));
    });
  }

  function drawDivergence(frame, run) {
    const x = locateFidelity(scene.latest.fidelity[run], fidelities, scaleX);
    const attributes = { opacity: hasDiverged(frame, run) ? 1 : 0.4, "font-size": 15 };
    const className = `middle diverged ${frame.getHighlight(run)}`;
    return createText(x, model.isMaximized ? bottom : top, "×", className, attributes);
  }

  function draw(frame) {
    const { prefix, highlightedRuns, getHighlight } = frame;
    const cursorX = scaleX(prefix);
    const movedRun = scene.whatIf?.movedRun ?? null;
    const otherRuns = range(runCount).filter((run) => !getHighlight(run));
    return [
      createSvg("rect", { class: "read", x: left, y: top, width: cursorX - left, height: bottom - top }),
      createSvg("g", { style: `--density: ${clamp(5 / Math.sqrt(runCount), 0.2, 0.9)}` },
        ...drawRuns(frame, otherRuns)),
      createLine([[cursorX, top], [cursorX, bottom]], "cursor"),
      cursorX - left > 30 && createText((left + cursorX) / 2, 9, "read", "middle top"),
      right - cursorX > 100 && createText((right + cursorX) / 2 - 8, 9, "not yet seen", "middle"),
      movedRun !== null && createClip(clipBox,
        createLine(toPoints(original.scores[movedRun]), `dashed original ${getHighlight(movedRun)}`)),
      ...drawRuns(frame, highlightedRuns),
      ...listDivergedRuns(scene).map((run) => drawDivergence(frame, run)),
      ...drawLabels(frame),
    ];
  }

  function findRun(x, y) {
    const distances = curves.map((points) => measureCurveDistance(points, x, y));
    const nearestRun = findMinimum(range(runCount), (run) => distances[run]);
    return distances[nearestRun] < HOVER_RADIUS ? nearestRun : null;
  }

  const hasOffScaleValues = domainScores.some((score) => score !== null && (score < low || score > high));
  return { hint: formatCurvesHint(model, scene, hasOffScaleValues), background, draw, findRun };
}
