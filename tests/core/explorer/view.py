"""Queries on an explorer's view in a browser tab. They use the page's global `view`, its root element."""

import json

ROW_RANKS = """[...view.querySelectorAll(".row")]
  .sort((first, second) => first.getScreenCTM().f - second.getScreenCTM().f)
  .map(row => [row.dataset.algorithm, Number(row.querySelector(".rank").textContent)])"""
# Text that is cut off, or that overlaps other text, in the table of scores and in the ranking.
ILLEGIBLE_TEXTS = """(() => {
  const selectAll = (parent, selector) => [...parent.querySelectorAll(selector)];
  const truncated = selectAll(view, "th, td, .headline").filter(cell => cell.scrollWidth > cell.clientWidth);
  const rows = selectAll(view, ".row").map(row => selectAll(row, "text:not(.outcome)"));
  const overlaps = (first, second) => {
    const [a, b] = [first.getBoundingClientRect(), second.getBoundingClientRect()];
    return a.left < b.right && b.left < a.right && Math.abs(a.top - b.top) < 6;
  };
  const overlapping = [selectAll(view, ".heading"), ...rows].flatMap(texts =>
    texts.filter((text, index) => texts.slice(0, index).some(other => overlaps(text, other))));
  return [...truncated, ...overlapping].map(element => element.textContent);
})()"""


def wait_for_view(tab, parent_selector="body"):
    """Wait for a painted view within `parent_selector`, and make it the global `view`."""
    host = f"document.querySelector('{parent_selector} .imfas-view')"
    tab.wait_until(f"window.view = {host}?.shadowRoot.querySelector('main[data-prefix]')")


def select(selector):
    """Return the JavaScript expression for the first match of `selector` in the view."""
    return f"view.querySelector({json.dumps(selector)})"


def get_texts(tab, selector):
    return tab.evaluate(f"[...view.querySelectorAll({json.dumps(selector)})].map(node => node.textContent)")


def get_text(tab, selector):
    return tab.evaluate(f"{select(selector)}.textContent")


def get_box(tab, element):
    """Return `left`, `top`, `width` etc. of the JavaScript expression `element`, within the window."""
    return tab.evaluate(f"{element}.getBoundingClientRect()")


def click_element(tab, element):
    tab.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
    tab.wait_for_paint()
    box = get_box(tab, element)
    tab.click(box["left"] + box["width"] / 2, box["top"] + box["height"] / 2)


def set_value(tab, element, value):
    """Set a slider or a menu, and send the events that a user's input would."""
    tab.evaluate(
        f"""(control => {{
          control.value = {json.dumps(value)};
          for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, {{bubbles: true}}));
        }})({element})"""
    )


def assert_shows_ranking(tab, ranker, curves, prefix):
    """Assert that the rows come to rest in the order of `ranker.rank(curves, prefix)`, and return that."""
    expected = ranker.rank(curves.select([tab.evaluate("view.dataset.dataset")]), prefix)
    tab.evaluate("view.getAnimations({subtree: true}).forEach(animation => animation.finish())")
    tab.wait_for_paint()
    assert tab.evaluate(ROW_RANKS) == expected[["algorithm", "rank"]].to_numpy().tolist()
    return expected


def assert_slider_follows_ranking(tab, slider):
    """Assert that `slider` is on screen and uncovered while the ranking's lower end is scrolled into view."""
    tab.evaluate(f"{select('.ranking')}.scrollIntoView({{block: 'end'}})")
    tab.wait_for_paint()
    slider_box, curves_box = get_box(tab, slider), get_box(tab, select(".curves"))
    center = slider_box["left"] + slider_box["width"] / 2, slider_box["top"] + slider_box["height"] / 2
    assert curves_box["top"] < 0
    assert tab.evaluate(f"{slider}.contains({slider}.getRootNode().elementFromPoint{center})")
