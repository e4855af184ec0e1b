// Keeps the reason that is being typed for a verdict, for as long as its tab is open. So it outlives
// a reload, signing in again, and a server that does not answer.
"use strict";

{
  // The same in every session, whose paths may have a prefix.
  const key = `reason ${location.pathname.replace(/^.*\/runs\//, "")}`;
  const field = document.querySelector("textarea[name=reason]");
  const recorded = document.querySelector(".reason")?.textContent;
  if (recorded === sessionStorage.getItem(key)?.trim()) sessionStorage.removeItem(key);
  if (field && !field.value) field.value = sessionStorage.getItem(key) ?? "";
  document.addEventListener("input", ({ target }) => {
    if (target.name === "reason") sessionStorage.setItem(key, target.value);
  });
}
