use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::site::{Asked, Site};

/// GitHub's API for one repository, as far as stories and delivery use it. Lists come one item to a page.
pub(crate) struct GitHub {
    site: Site,
    state: Arc<Mutex<Hub>>,
}

#[derive(Default)]
pub(crate) struct Hub {
    pub(crate) issues: Vec<Value>,
    pub(crate) comments: Vec<Value>,
    pub(crate) pulls: Vec<Value>,
    pub(crate) review_comments: Vec<Value>,
    pub(crate) check_runs: Vec<Value>,
    pub(crate) is_protected: bool,
    /// The next request is told to wait a second.
    pub(crate) is_limited: bool,
    /// Called after each write, before it is answered.
    pub(crate) after_write: Option<Box<dyn FnMut() + Send>>,
}

impl GitHub {
    pub(crate) const TOKEN: &str = "dummy-forge-token";

    pub(crate) fn start() -> Self {
        let state = Arc::<Mutex<Hub>>::default();
        let shared = Arc::clone(&state);
        let site = Site::with_headers(move |asked| {
            let (status, headers, body) = shared.lock().answer(asked);
            (status, headers, body.to_string().into_bytes())
        });
        Self { site, state }
    }

    pub(crate) fn url(&self) -> String {
        self.site.url()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, Hub> {
        self.state.lock()
    }
}

impl Hub {
    fn answer(&mut self, asked: &Asked) -> (u16, String, Value) {
        if asked.headers.get("authorization") != Some(&format!("Bearer {}", GitHub::TOKEN)) {
            return (401, String::new(), json!({ "message": "Bad credentials" }));
        } else if std::mem::take(&mut self.is_limited) {
            return (
                403,
                "retry-after: 1\r\n".to_owned(),
                json!({ "message": "You have exceeded a secondary rate limit" }),
            );
        }
        let (method, target) = asked.line.split_once(' ').unwrap();
        let url =
            reqwest::Url::parse(&format!("http://{}{target}", asked.headers["host"])).unwrap();
        let query = |name| {
            url.query_pairs()
                .filter(|(key, _)| key == name)
                .last()
                .map(|(_, value)| value.into_owned())
        };
        let page = |items: Vec<Value>| {
            let number: usize = query("page").map_or(1, |number| number.parse().unwrap());
            let link = (number < items.len())
                .then(|| format!("link: <{url}&page={}>; rel=\"next\"\r\n", number + 1));
            (200, link.unwrap_or_default(), items.into_iter().skip(number - 1).take(1).collect())
        };
        let mut sent: Value = serde_json::from_str(&asked.body).unwrap_or_default();
        // After /repos/OWNER/NAME.
        let route: Vec<_> = url.path().split('/').skip(4).collect();
        let body = match (method, &route[..]) {
            ("GET", ["issues"]) => return page(self.issues.clone()),
            ("GET", ["issues", _, "comments"]) => return page(self.comments.clone()),
            ("GET", ["pulls", _, "comments"]) => return page(self.review_comments.clone()),
            ("GET", ["pulls", number]) => {
                self.pulls[number.parse::<usize>().unwrap() - 100].clone()
            }
            ("GET", ["pulls", _, "reviews"]) => json!([]),
            ("GET", ["pulls"]) => {
                let head = query("head").unwrap();
                return page(
                    self.pulls
                        .iter()
                        .filter(|pull| pull["head"]["ref"] == head.split_once(':').unwrap().1)
                        .cloned()
                        .collect(),
                );
            }
            ("GET", ["commits", _, "check-runs"]) => json!({ "check_runs": self.check_runs }),
            ("GET", ["branches", _]) => json!({ "protected": self.is_protected }),
            ("GET", []) => json!({ "allow_merge_commit": true }),
            ("POST", ["issues", _, "comments"]) => {
                self.comments.push(sent.clone());
                sent
            }
            ("POST", ["pulls"]) => {
                let number = self.pulls.len();
                (sent["number"], sent["node_id"], sent["state"]) =
                    (json!(100 + number), json!(number.to_string()), json!("open"));
                (sent["html_url"], sent["head"]) = (
                    json!(format!("https://example.invalid/pull/{}", 100 + number)),
                    json!({ "ref": sent["head"] }),
                );
                self.pulls.push(sent.clone());
                sent
            }
            ("POST", []) if url.path() == "/graphql" => {
                let input = &sent["variables"]["input"];
                self.pulls[input["pullRequestId"].as_str().unwrap().parse::<usize>().unwrap()]["auto_merge"] =
                    input.clone();
                json!({ "data": {} })
            }
            _ => return (404, String::new(), json!({ "message": "Not Found" })),
        };
        self.after_write.iter_mut().filter(|_| method == "POST").for_each(|hook| hook());
        (200, String::new(), body)
    }
}
