// A click, a tap or Enter shows a figure at its full size in a dialog that scrolls. A click or Escape closes it.
const dialog = document.querySelector("dialog.zoom");
const enlargedImage = dialog.querySelector("img");

function showEnlarged(image) {
  enlargedImage.src = image.src;
  enlargedImage.alt = image.alt;
  dialog.showModal();
  dialog.scrollTo(0, 0);
}

for (const image of document.querySelectorAll("main img:not(a img)")) {
  image.classList.add("zoomable");
  image.tabIndex = 0;
  image.title ||= "Enlarge";
  image.addEventListener("click", () => showEnlarged(image));
  image.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // otherwise the same keystroke activates the dialog's Close button
    showEnlarged(image);
  });
}
dialog.addEventListener("click", () => dialog.close());
