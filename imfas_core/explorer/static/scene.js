// Queries on a scene. scenes.py defines the fields of a model and of a scene.
//
// `run` is an index into `scene.algorithms`, and `position` an index into `scene.prefixes`.
// A frame is what one repaint shows: see `createFrame`.

const ENDED_STATES = ["pruned", "failed"];
const DOMAIN_RUN_COUNT = 5; // The axes of scores cover the prediction intervals of this many top runs.

/** Return the frame for the view's `state`: the latest position at or before the requested prefix. */
function createFrame({ model, scene, prefix: requestedPrefix, topCount, marked, hovered }) {
  const position = Math.max(scene.prefixes.findLastIndex((prefix) => prefix <= requestedPrefix), 0);
  const ranks = scene.ranks[0][position];
  const order = range(ranks.length).sort((first, second) => ranks[first] - ranks[second]);
  const topRuns = order.slice(0, topCount);
  const markedIndex = scene.algorithms.indexOf(hovered ?? marked);
  const markedRun = markedIndex < 0 ? null : markedIndex;
  return {
    model,
    scene,
    requestedPrefix,
    position,
    prefix: scene.prefixes[position],
    isLastPosition: position === scene.prefixes.length - 1,
    order,
    topCount,
    markedRun,
    // In drawing order, so that the marked run and then the best one lie on top.
    highlightedRuns: topRuns.filter((run) => run !== markedRun).reverse().concat(markedRun ?? []),
    getHighlight(run) {
      if (run === markedRun) return "marked";
      return topRuns.includes(run) ? "top" : "";
    },
  };
}

/** Return the scene without the what-if. It sets the axes, so that they do not move with the what-if. */
function getOriginalScene(scene) {
  return scene.whatIf?.original ?? scene;
}

function listDivergedRuns(scene) {
  return range(scene.algorithms.length).filter((run) => scene.latest.state[run] === "diverged");
}

/** Return whether the run has diverged within the fidelities that the frame has read. */
function hasDiverged({ scene, prefix, isLastPosition }, run) {
  const { state, fidelity } = scene.latest;
  return state[run] === "diverged" && (isLastPosition || fidelity[run] <= scene.fidelities[prefix - 1]);
}

/** Return why the run will have no final score, or "" if the frame does not know of a reason. */
function getEndState(frame, run) {
  if (hasDiverged(frame, run)) return "diverged";
  const state = frame.scene.latest.state[run];
  return frame.isLastPosition && ENDED_STATES.includes(state) ? state : "";
}

/** At the last position this is the latest logged score, which may lie between the drawn fidelities. */
function formatLatestScore(frame, run) {
  const { scene, prefix, isLastPosition } = frame;
  const { latest, scores, fidelities } = scene;
  if (hasDiverged(frame, run)) return `diverged at ${formatFidelity(latest.fidelity[run])}`;
  const step = range(prefix).findLast((index) => scores[run][index] !== null);
  const usesLog = isLastPosition && run !== scene.whatIf?.movedRun;
  const score = usesLog ? latest.score[run] : (scores[run][step] ?? null);
  const fidelity = usesLog ? latest.fidelity[run] : fidelities[step];
  return score === null ? null : `${formatNumber(score)} at ${formatFidelity(fidelity)}`;
}

/** Return [low, median, high] of the final score, or null. At prefix 0 a forecast has no unit. */
function getForecast({ columns, prefixes }, position, run) {
  const quantiles = [columns.forecast_low, columns.forecast, columns.forecast_high]
    .map((column) => column?.[position][run] ?? null);
  return prefixes[position] > 0 && !quantiles.includes(null) ? quantiles : null;
}

/** Return the forecasts that an axis covers: those at the middle and last positions, which a preview has. */
function listDomainForecasts(scene) {
  const lastPosition = scene.prefixes.length - 1;
  const middlePosition = scene.prefixes.findIndex((prefix) => 2 * prefix >= scene.prefixes.at(-1));
  return scene.ranks[0][lastPosition].flatMap((rank, run) =>
    [middlePosition, lastPosition].flatMap((position) => {
      const quantiles = getForecast(scene, position, run) ?? [];
      return rank <= DOMAIN_RUN_COUNT ? quantiles : quantiles.slice(1, 2);
    }),
  );
}

/** Return the number of runs with a finite final score. A diverged run has none. */
function countFinishedRuns(scene) {
  return scene.finalScores.filter((score) => score !== null).length;
}
