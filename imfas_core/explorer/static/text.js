// The text around the panels: the header, the table of scores and the details of the marked run.

function formatProgress({ scene, prefix, isLastPosition }) {
  const { fidelities, latest } = scene;
  if (!prefix) return scene.hasMetaFeatures ? "From meta-features alone" : "Before any training";
  const latestFidelities = latest.fidelity.filter((_, run) => latest.score[run] !== null);
  const distinctFidelities = [...new Set(isLastPosition ? latestFidelities : [fidelities[prefix - 1]])];
  if (distinctFidelities.length !== 1) return "With every score so far";
  return `At fidelity ${formatFidelity(distinctFidelities[0], 4)} of ${formatFidelity(fidelities.at(-1), 4)}`;
}

/** Return the clause that says how the top-ranked run ends. */
function formatOutcome({ scene, position, order: [topRun] }) {
  const tieCount = scene.ranks[0][position].filter((rank) => rank === 1).length;
  if (tieCount > 1) return `, in a tie of ${tieCount}`;
  if (scene.latest.state[topRun] === "diverged") return ", which diverges";
  if (!scene.trueRanks) return "";
  const trueRank = scene.trueRanks[topRun];
  if (trueRank === null) return ", which has no final score";
  const finishedCount = countFinishedRuns(scene);
  if (finishedCount < scene.algorithms.length) {
    return `, ${trueRank === 1 ? "best" : formatOrdinal(trueRank)} of the ${finishedCount} that finished`;
  }
  return trueRank === 1 ? ", the true winner" : `, which ends ${formatOrdinal(trueRank)} of ${finishedCount}`;
}

function formatWhatIf({ whatIf, labelSets: [{ labels }] }) {
  const { hidesMetaFeatures, hidesLearningRate, movedRun, moveFraction } = whatIf;
  const target = moveFraction > 0 ? "best" : "worst";
  const changes = [
    hidesMetaFeatures && "meta-features hidden",
    hidesLearningRate && "learning rate hidden",
    movedRun !== null && `${labels[movedRun]} moved ${formatPercent(Math.abs(moveFraction))} of the way to the ${target}`,
  ];
  return `What if: ${changes.filter(Boolean).join(", ")}. The original is dashed. `;
}

function formatContext({ model, scene, position, prefix, requestedPrefix, isLastPosition }) {
  const runCount = scene.algorithms.length;
  const datasetRole = { true: "New dataset ", false: "Training dataset (not held out) ", null: "" }[scene.isHeldOut];
  const prefixNote = isLastPosition ? "no run has got further" : `ranked after ${prefix} fidelities`;
  return [
    `${datasetRole}${scene.title}`,
    formatCount(runCount, model.noun),
    `${formatPercent(scene.cost[0][position] / runCount)} of the full cost`,
    scene.hasMetaFeatures === false && !scene.whatIf?.hidesMetaFeatures && "no meta-features",
    requestedPrefix !== prefix && prefixNote,
    model.source,
  ].filter(Boolean).join(" · ");
}

function createHeader(frame) {
  const { model, scene, order } = frame;
  return [
    createHtml("p", { class: "headline" },
      `${formatProgress(frame)}, ${model.methods[0].name} picks `,
      createHtml("b", {}, scene.labelSets[0].labels[order[0]]),
      `${formatOutcome(frame)}.`),
    createHtml("p", { class: "context" }, scene.whatIf && createHtml("b", {}, formatWhatIf(scene)), formatContext(frame)),
  ];
}

function createScoreRows({ model, scene, position }) {
  const createRow = (tag, ...cells) => createHtml("tr", {}, ...cells.map((cell) => createHtml(tag, {}, cell)));
  const methodRows = model.methods.map(({ name, color }, methodIndex) => {
    const swatch = createHtml("span", { style: `color: ${methodIndex ? color : "var(--model)"}` }, "● ");
    return createRow("td",
      createHtml("span", {}, swatch, name),
      formatFixed(scene.spearman[methodIndex][position]),
      formatFixed(scene.regret[methodIndex][position]),
      formatNumber(scene.cost[methodIndex][position], 3));
  });
  return [createRow("th", "", "ρ", "regret", "cost"), ...methodRows];
}

/** Return an element for each [name, value] whose value is truthy. */
function createFields(fields) {
  return fields
    .filter(([, value]) => value)
    .map(([name, value]) => createHtml("span", {}, createHtml("i", {}, `${name} `), value));
}

function createRunDetails(frame) {
  const { model, scene, position, markedRun: run } = frame;
  if (run === null) {
    return [createHtml("i", {}, `Point at a curve or a row to follow one ${model.noun} through every view. Click to keep it marked.`)];
  }
  const { p_best, rank_low, rank_high } = scene.columns;
  const [low, median, high] = getForecast(scene, position, run)?.map((score) => formatNumber(score)) ?? [];
  const finalScore = scene.finalScores[run];
  const fields = [
    ["predicted", formatOrdinal(scene.ranks[0][position][run])],
    ["without the what-if", scene.whatIf && formatOrdinal(scene.whatIf.original.ranks[0][position][run])],
    ["80% interval", rank_low && formatInterval(rank_low[position][run], rank_high[position][run], " to ")],
    ["chance to win", p_best && formatPercent(p_best[position][run])],
    ["forecast", median && `${median} (${formatInterval(low, high, " to ")})`],
    ["ends", scene.trueRanks?.[run] && formatOrdinal(scene.trueRanks[run])],
    [`latest ${model.metric}`, formatLatestScore(frame, run)],
    [`final ${model.metric}`, finalScore !== null && formatNumber(finalScore)],
    ["state", frame.isLastPosition && scene.latest.state[run]],
  ];
  const hyperparameters = model.hyperparameters.find(([algorithm]) => algorithm === scene.algorithms[run])?.[1];
  return [
    createHtml("p", {}, createHtml("strong", {}, scene.names[run]), ...createFields(fields)),
    createHtml("p", { class: "hyperparameters" }, ...createFields(hyperparameters ?? [])),
  ];
}
