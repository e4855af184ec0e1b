// Over plain HTTP, a session's pages are under a path of its own. This leads a plain link there.
// Unlike a cookie, what is stored here is kept from the host's other ports.
"use strict";

{
  const { base, wanted } = document.currentScript.dataset;
  const own = localStorage.getItem("base");
  if (wanted === undefined) localStorage.setItem("base", base);
  else if (own && own !== base) location.replace(own + wanted + location.hash);
}
