// Numbers as text.

function formatFixed(value) {
  return value.toFixed(2).replace("-", "−");
}

/** A fraction strictly between 0 and 1 is never rounded to 0% or 100%. */
function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.005) return "<1%";
  if (fraction < 1 && fraction >= 0.995) return ">99%";
  return `${Math.round(100 * fraction)}%`;
}

function formatOrdinal(rank) {
  const isTeen = Math.floor(rank / 10) % 10 === 1;
  const suffix = isTeen ? "th" : (["st", "nd", "rd"][(rank % 10) - 1] ?? "th");
  return `${rank}${suffix}`;
}

function formatNumber(value, digits = 4) {
  const magnitude = Math.abs(value);
  const needsExponent = magnitude >= 1e6 || (magnitude > 0 && magnitude < 1e-4);
  const rounded = Number(value.toPrecision(magnitude >= 1e3 && !needsExponent ? 6 : digits));
  return (needsExponent ? rounded.toExponential() : String(rounded)).replace("-", "−");
}

/** An integer step is never rounded. */
function formatFidelity(value, digits = 6) {
  return Number.isInteger(value) ? String(value) : formatNumber(value, digits);
}

function formatInterval(low, high, separator) {
  return low === high ? `${low}` : `${low}${separator}${high}`;
}

function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
