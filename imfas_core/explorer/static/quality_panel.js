// Spearman's ρ and regret of each method, by the number of fidelities read.

const QUALITY_CHARTS = [
  { measure: "spearman", title: "Spearman's ρ: 1 is the true order", getDomain: (values) => [Math.min(...values, 0), 1] },
  { measure: "regret", title: "Regret: 0 is picking the winner", getDomain: (values) => [0, Math.max(...values, 0.01)] },
];

/** Return the plot area of a chart. The two lie side by side in a wide panel, and otherwise are stacked. */
function computeQualityBox(chartIndex, width, height) {
  const isWide = width > 1.5 * height;
  const [chartWidth, chartHeight] = isWide ? [width / 2, height] : [width, height / 2];
  const [x, y] = isWide ? [chartIndex * chartWidth, 0] : [0, chartIndex * chartHeight];
  return { left: x + 34, right: x + chartWidth - 12, top: y + 28, bottom: y + chartHeight - 32 };
}

function createQualityChart({ model, scene }, { measure, title, getDomain }, { left, right, top, bottom }) {
  const { prefixes } = scene;
  const maxPrefix = prefixes.at(-1);
  const originalValues = scene.whatIf?.original[measure][0];
  const [low, high] = getDomain([...scene[measure].flat(), ...(originalValues ?? [])]);
  const scaleX = createScale(0, maxPrefix, left, right);
  const scaleY = createScale(low, high, bottom, top);
  const toPoints = (values) => values.map((value, position) => [scaleX(prefixes[position]), scaleY(value)]);
  // The model comes first in `methods`, and is drawn last.
  const lines = model.methods.map(({ color }, methodIndex) => ({
    points: toPoints(scene[measure][methodIndex]),
    radius: methodIndex ? 3 : 4.5,
    style: methodIndex ? { color, "stroke-width": 1.6 } : { color: "var(--model)", "stroke-width": 2.6 },
  })).reverse();

  const background = [
    createText(left - 34, top - 15, title, "strong"),
    ...computeTicks(low, high, 5).flatMap((value) => [
      createLine([[left, scaleY(value)], [right, scaleY(value)]], "grid"),
      createText(left - 5, scaleY(value), formatNumber(value), "end"),
    ]),
    ...computeTicks(0, maxPrefix, Math.min(maxPrefix, 5)).map((tick) => createText(scaleX(tick), bottom + 11, tick, "middle")),
    createText((left + right) / 2, bottom + 25, "fidelities read", "middle"),
    ...lines.map(({ points, style }) => createLine(points, "", { ...style, opacity: 0.32 })),
    originalValues && createLine(toPoints(originalValues), "dashed cursor", { "stroke-width": 1.5 }),
  ];

  function drawRunRegret(regret) {
    const isOffScale = regret > high;
    const y = isOffScale ? top : scaleY(regret);
    const text = `if picked: ${formatFixed(regret)}`;
    return [
      isOffScale ? createArrow([right, top - 7], "up", "marked") : createLine([[left, y], [right, y]], "dashed marked"),
      createText(right, y + (y < top + 14 ? 9 : -9), text, "end outlined marked"),
    ];
  }

  function draw({ position, prefix, markedRun }) {
    const runRegret = measure === "regret" ? (scene.runRegrets[markedRun] ?? null) : null;
    return [
      createLine([[scaleX(prefix), top], [scaleX(prefix), bottom]], "cursor"),
      ...lines.flatMap(({ points, radius, style }) => [
        createLine(points.slice(0, position + 1), "", style),
        createCircle(points[position], radius, "", style),
      ]),
      ...(runRegret === null ? [] : drawRunRegret(runRegret)),
    ];
  }

  return { background, draw };
}

function formatQualityHint(scene) {
  const [finishedCount, runCount] = [countFinishedRuns(scene), scene.algorithms.length];
  const reference = finishedCount < runCount ? `the ${finishedCount} of ${runCount} that have finished` : "the final ranking";
  // A run that diverged at the last fidelity has a regret, and `evaluate` ranks it last.
  const divergedCount = listDivergedRuns(scene).filter((run) => scene.runRegrets[run] !== null).length;
  const divergedNote = divergedCount ? `, then ${divergedCount} that diverged` : "";
  return `Against ${reference}${divergedNote}. Cost is in full trainings.`;
}

function createQualityPanel(frame, width, height) {
  const charts = QUALITY_CHARTS.map((options, chartIndex) =>
    createQualityChart(frame, options, computeQualityBox(chartIndex, width, height)));
  return {
    hint: formatQualityHint(frame.scene),
    background: charts.flatMap((chart) => chart.background),
    draw: (currentFrame) => charts.flatMap((chart) => chart.draw(currentFrame)),
  };
}
