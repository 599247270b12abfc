// HTML and SVG elements. Text enters the document only as text nodes, so users' names are never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
// Without this attribute, JupyterLab takes the arrow keys from a control to move between cells.
const SUPPRESS_SHORTCUTS = { "data-lm-suppress-shortcuts": "true" };
const ARROW_ANGLES = { right: 0, down: 90, left: 180, up: 270 };

/** Set `attributes` on `element`, append the truthy `children`, and return `element`. */
function fillElement(element, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

function createHtml(tag, attributes, ...children) {
  return fillElement(document.createElement(tag), attributes, ...children);
}

function createSvg(tag, attributes, ...children) {
  return fillElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, ...children);
}

function createGroup(className, ...children) {
  return createSvg("g", { class: className }, ...children);
}

function createText(x, y, text, className = "", attributes = {}) {
  return createSvg("text", { x, y, class: className, ...attributes }, String(text));
}

function createVerticalText(x, y, text) {
  return createText(0, 0, text, "middle", { transform: `translate(${x} ${y}) rotate(-90)` });
}

function createCircle([cx, cy], radius, className = "", attributes = {}) {
  return createSvg("circle", { cx, cy, r: radius, class: className, ...attributes });
}

function createLine(points, className = "", attributes = {}) {
  const commands = points.map(([x, y], index) => `${index ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`);
  return createSvg("path", { d: commands.join(""), class: className, ...attributes });
}

/** A triangle with its tip at the point. It marks a value beyond the axis, in `direction`. */
function createArrow([x, y], direction, className = "") {
  const transform = `translate(${x} ${y}) rotate(${ARROW_ANGLES[direction]})`;
  return createSvg("path", { d: "M0 0L-7 -4L-7 4Z", class: `off-scale ${className}`, transform });
}

/** Clip `children` to `box`. They keep the coordinates of the parent. */
function createClip({ left, right, top, bottom }, ...children) {
  const [width, height] = [Math.max(right - left, 1), Math.max(bottom - top, 1)];
  const viewBox = `${left} ${top} ${width} ${height}`;
  return createSvg("svg", { x: left, y: top, width, height, viewBox }, ...children);
}

/** A circle at `point` if that is inside `box`, and otherwise an arrow on the edge that points to it. */
function createMarker(point, box, radius, className = "") {
  const direction = getOverflowDirection(point, box);
  if (direction) return createArrow(clampPoint(point, box), direction, className);
  return createCircle(point, radius, className);
}
