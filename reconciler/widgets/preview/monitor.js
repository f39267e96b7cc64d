// The first script in a previewed widget. It tells the host what went wrong, by the lines of the widget's own file.
(() => {
  const host = window.parent;
  const [start, shift] = [document.currentScript.dataset.start, document.currentScript.dataset.shift].map(Number);

  function report(code, message, url, line) {
    const isHere = !url || url === location.href;
    const own = isHere && line > start ? Math.max(start, line - shift) : line;
    host.postMessage({ flaw: { code, message: String(message), url: isHere ? null : url, line: own || 1 } }, "*");
  }

  addEventListener("error", (event) => {
    if (event instanceof ErrorEvent) {
      // A browser's way to say that layout needs another frame, and no fault of the page's.
      if (!event.message.startsWith("ResizeObserver loop")) report("script-error", event.message, event.filename, event.lineno);
    } else if (event.target.getAttribute?.("src") || event.target.getAttribute?.("href")) {
      report("load-failed", event.target.src ?? event.target.href);
    }
  }, true);

  addEventListener("unhandledrejection", ({ reason }) => {
    const frames = [...String(reason?.stack).matchAll(/(https?:\/\/\S+?):(\d+):\d+/g)];
    const [, url, line] = frames.find(([, url, line]) => url !== location.href || line <= start || line > start + shift) ?? [];
    report("script-error", `Uncaught (in promise) ${reason?.message ? `${reason.name}: ${reason.message}` : reason}`, url, Number(line));
  });

  addEventListener("securitypolicyviolation", ({ blockedURI, effectiveDirective, sourceFile, lineNumber }) => {
    // Libraries try eval to see if they may. One that needs it throws, and that is reported.
    if (blockedURI !== "eval") report("csp-violation", `${effectiveDirective} blocked ${blockedURI}`, sourceFile, lineNumber);
  });
})();
