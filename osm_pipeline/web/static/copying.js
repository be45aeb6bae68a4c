// Commands can be copied without a mouse: by their button, or by moving the focus to them.

const CONFIRMATION_MS = 2000;

const select = (text) => getSelection().selectAllChildren(text);

async function copy(button) {
  const command = button.closest("p").nextElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // Plain HTTP from another machine has no clipboard.
    select(command);
    button.textContent = "Selected: copy it now";
  }
  setTimeout(() => (button.textContent = "Copy"), CONFIRMATION_MS);
}

document.addEventListener("click", ({ target }) => target.matches("[data-copy]") && copy(target));
document.addEventListener("focusin", ({ target }) => target.matches("pre, code") && select(target));
