use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Process, block_on, closed_port, docker, eventually, text};

const IMAGE: &str = "hexfleet-test-browser:1";
/// WebDriver's name for the field that holds an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// Chromium in a container, over WebDriver. It can reach nothing but loopback.
pub(crate) struct Browser {
    container: String,
    session: String,
    _driver: Process,
}

impl Browser {
    pub(crate) fn start() -> Self {
        let (address, container) = (closed_port(), format!("browser-{}", uuid::Uuid::new_v4()));
        let port = format!("--port={}", address.rsplit(':').next().unwrap());
        let run =
            ["run", "--rm", "--init", "--network=host", "--shm-size=1g", "--name", &container];
        let mut driver = Process::start(Command::new("docker").args(run).args([IMAGE, &port]));
        driver.wait_for("started successfully");
        let mut browser =
            Self { container, session: format!("http://{address}/session"), _driver: driver };
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
        ];
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.post("", &json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", text(&session["sessionId"]));
        browser.resize(1280, 900);
        browser
    }

    pub(crate) fn signed_in(server: &str, token: &str) -> Self {
        let browser = Self::start();
        browser.sign_in(server, token);
        browser
    }

    pub(crate) fn sign_in(&self, server: &str, token: &str) {
        self.open(&format!("{server}/sign-in"))
            .fill("token", token)
            .press("Sign in")
            .sees("Sign out");
    }

    fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Value> {
        block_on(async {
            let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
            let mut request =
                http.build().unwrap().request(method, format!("{}{path}", self.session));
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().await.unwrap();
            let is_ok = response.status().is_success();
            let value = response.json::<Value>().await.unwrap()["value"].take();
            if is_ok { Ok(value) } else { Err(value) }
        })
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        self.call(Method::POST, path, Some(body)).unwrap()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).unwrap()
    }

    pub(crate) fn open(&self, url: &str) -> &Self {
        self.post("/url", &json!({ "url": url }));
        self
    }

    #[track_caller]
    pub(crate) fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).unwrap()
    }

    fn try_eval(&self, expression: &str) -> Result<Value, Value> {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.call(Method::POST, "/execute/sync", Some(&script))
    }

    /// The words of each element that `selector` finds.
    pub(crate) fn all(&self, selector: &str) -> Value {
        self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].map(found => found.textContent.trim())"
        ))
    }

    /// Waits until the first element that `selector` finds shows `words`.
    #[track_caller]
    pub(crate) fn sees_in(&self, selector: &str, words: &str) -> &Self {
        let shown = format!("document.querySelector({selector:?}).innerText");
        eventually(&format!("{words:?} in {selector}"), || {
            self.try_eval(&shown).ok()?.as_str()?.contains(words).then_some(self)
        })
    }

    #[track_caller]
    pub(crate) fn sees(&self, words: &str) -> &Self {
        self.sees_in("body", words)
    }

    /// Tries again if the page changes under it, as a person would.
    #[track_caller]
    fn on(&self, xpath: &str, action: &str, body: &Value) -> &Self {
        eventually(xpath, || {
            let wanted = json!({ "using": "xpath", "value": xpath });
            let element = self.call(Method::POST, "/element", Some(&wanted)).ok()?;
            let path = format!("/element/{}/{action}", text(&element[ELEMENT]));
            self.call(Method::POST, &path, Some(body)).ok().map(|_| self)
        })
    }

    /// Clicks the button or link that has these words.
    #[track_caller]
    pub(crate) fn press(&self, words: &str) -> &Self {
        let xpath =
            format!("//*[self::a or self::button or self::summary][normalize-space()={words:?}]");
        self.on(&xpath, "click", &json!({}))
    }

    /// Replaces what is in the field with this name or id.
    #[track_caller]
    pub(crate) fn fill(&self, field: &str, words: &str) -> &Self {
        let xpath = format!("//*[self::input or self::textarea][@name='{field}' or @id='{field}']");
        self.on(&xpath, "clear", &json!({})).on(&xpath, "value", &json!({ "text": words }))
    }

    /// Types wherever the focus is.
    pub(crate) fn keys(&self, keys: &str) -> &Self {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Value>() });
        self.post("/actions", &json!({ "actions": [keyboard] }));
        self
    }

    /// For the page that is open.
    pub(crate) fn add_cookie(&self, name: &str, value: &str) {
        self.post("/cookie", &json!({ "cookie": { "name": name, "value": value } }));
    }

    /// Signs out of every site.
    pub(crate) fn forget_cookies(&self) -> &Self {
        self.devtools("Network.clearBrowserCookies", &json!({}));
        self
    }

    pub(crate) fn confirm(&self) -> &Self {
        self.post("/alert/accept", &json!({}));
        self
    }

    fn devtools(&self, command: &str, params: &Value) -> Value {
        self.post("/goog/cdp/execute", &json!({ "cmd": command, "params": params }))
    }

    pub(crate) fn resize(&self, width: u64, height: u64) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", &screen);
    }

    /// `light` or `dark`.
    pub(crate) fn prefer(&self, scheme: &str) {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools("Emulation.setEmulatedMedia", &json!({ "features": features }));
    }

    /// The whole page, as PNG.
    pub(crate) fn picture(&self) -> Vec<u8> {
        let mut whole = self.devtools("Page.getLayoutMetrics", &json!({}))["cssContentSize"].take();
        whole["scale"] = 1.into();
        let taken = self.devtools(
            "Page.captureScreenshot",
            &json!({ "captureBeyondViewport": true, "clip": whole }),
        );
        BASE64_STANDARD.decode(text(&taken["data"])).unwrap()
    }

    /// Errors in scripts, and what the page's policy has blocked.
    pub(crate) fn complaints(&self) -> Vec<Value> {
        let mut log = self.post("/se/log", &json!({ "type": "browser" }));
        let lines = log.as_array_mut().unwrap().drain(..);
        lines.filter(|line| line["level"] == "SEVERE" && line["source"] != "network").collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the page\n{:?}",
                self.try_eval("location + '\\n' + document.body.innerText.slice(0, 3000)")
            );
        }
        docker(&["rm", "--force", &self.container]);
    }
}
