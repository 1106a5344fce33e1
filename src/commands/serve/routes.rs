//! Answers one HTTP request.

use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_ENCODING, CONTENT_TYPE, EXPECT, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::body::Limits;
use super::metrics::{self, Metrics};
use super::models::Loaded;
use super::protocol::{self, Answer};
use super::queue;
use super::refusal::Refusal;
use crate::text::{quoted_list, shorten};

type Response = hyper::Response<Full<Bytes>>;

/// With binary tensors, this header says where the JSON ends and they begin.
const JSON_LENGTH: &str = "inference-header-content-length";
/// Reading or writing more than this would hold up other connections.
const BRIEF_BYTES: usize = 1 << 20;

pub struct Server {
    pub names: Vec<String>,
    pub metrics: Metrics,
    limits: Limits,
    loaded: OnceLock<Loaded>,
}

/// A model is known by its position.
enum Route {
    Server,
    Live,
    Ready,
    Metrics,
    Models,
    Model(usize),
    ModelReady(usize),
    Infer(usize),
}

impl Server {
    pub fn new(names: Vec<String>, limits: Limits) -> Result<Self> {
        Ok(Self { names, metrics: Metrics::new()?, limits, loaded: OnceLock::new() })
    }

    pub fn become_ready(&self, loaded: Loaded) {
        self.loaded.get_or_init(|| loaded);
    }

    fn loaded(&self) -> Result<&Loaded, Refusal> {
        self.loaded.get().ok_or_else(|| Refusal::unavailable("the models are still being prepared"))
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let (head, mut body) = request.into_parts();
        let response = self.dispatch(&head, &mut body).await.unwrap_or_else(refuse);
        // Such a client sends its body only if we read it.
        if !head.headers.contains_key(EXPECT) {
            self.limits.discard(body);
        }
        response
    }

    async fn dispatch(&self, head: &Parts, body: &mut Incoming) -> Result<Response, Refusal> {
        let route = self.route(head.uri.path())?;
        let method = if matches!(route, Route::Infer(_)) { "POST" } else { "GET" };
        if head.method != method && (method, &head.method) != ("GET", &Method::HEAD) {
            let mut response =
                refuse(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {method}")));
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(method));
            return Ok(response);
        }
        Ok(match route {
            Route::Server => {
                to_json(&json!({"name": "megenginelite", "version": "1", "extensions": ["binary_tensor_data"]}))
            }
            Route::Live => to_json(&json!({"live": true})),
            Route::Ready => self.loaded().map(|_| to_json(&json!({"ready": true})))?,
            Route::Metrics => respond(metrics::CONTENT_TYPE, self.metrics.text()?.into()),
            Route::Models => to_json(&json!({"models": self.names})),
            Route::Model(model) => to_json(&protocol::metadata(&self.loaded()?.models[model])),
            Route::ModelReady(model) => {
                self.loaded().map(|_| to_json(&json!({"name": self.names[model], "ready": true})))?
            }
            Route::Infer(model) => {
                let (name, start) = (self.names[model].as_str(), Instant::now());
                let response = self.infer(model, head, body).await.unwrap_or_else(refuse);
                self.metrics.requests.with_label_values(&[name, response.status().as_str()]).inc();
                if response.status().is_success() {
                    self.metrics.request_seconds.with_label_values(&[name]).observe(start.elapsed().as_secs_f64());
                }
                response
            }
        })
    }

    fn route(&self, path: &str) -> Result<Route, Refusal> {
        let absent = |reason| Refusal::new(StatusCode::NOT_FOUND, reason);
        let no_route = || absent(format!("there is no route {:?}", shorten(path, 200)));
        let (name, rest) = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["v2"] => return Ok(Route::Server),
            ["v2", "health", "live"] => return Ok(Route::Live),
            ["v2", "health", "ready"] => return Ok(Route::Ready),
            ["metrics"] => return Ok(Route::Metrics),
            ["v2", "models"] => return Ok(Route::Models),
            ["v2", "models", name, "versions", "1", ref rest @ ..] => (name, rest.join("/")),
            ["v2", "models", _, "versions", _, ..] => return Err(absent("a model's only version is 1".into())),
            ["v2", "models", name, ref rest @ ..] => (name, rest.join("/")),
            _ => return Err(no_route()),
        };
        let name = percent_decode_str(name).decode_utf8_lossy();
        let unknown = || absent(format!("there is no such model; the models are {}", quoted_list(&self.names)));
        let model = self.names.iter().position(|known| *known == name).ok_or_else(unknown)?;
        match rest.as_str() {
            "" => Ok(Route::Model(model)),
            "ready" => Ok(Route::ModelReady(model)),
            "infer" => Ok(Route::Infer(model)),
            _ => Err(no_route()),
        }
    }

    async fn infer(&self, model: usize, head: &Parts, body: &mut Incoming) -> Result<Response, Refusal> {
        let Loaded { models, queues } = self.loaded()?;
        if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a body cannot be compressed"));
        }
        // Under overload, this spares reading and parsing what would be refused anyway.
        queue::least_busy(queues)?;
        let (bytes, _share_of_budget) = self.limits.read(body).await?;
        let declared = head.headers.get(JSON_LENGTH).map(|length| length.to_str().ok()?.parse().ok());
        let parts = declared.unwrap_or(Some(bytes.len())).and_then(|length| bytes.split_at_checked(length));
        let (json, binary) = parts.context("Inference-Header-Content-Length is not a length within the body")?;
        let (inputs, wanted) = compute(bytes.len(), || protocol::read_request(&models[model], json, binary))?;
        drop(bytes);

        let outputs = queue::least_busy(queues)?.run(model, inputs, wanted.positions()).await?;
        let size = outputs.iter().map(|output| output.nbytes()).sum();
        Ok(match compute(size, || wanted.answer(&models[model], &outputs))? {
            Answer { body, json_length: None } => respond("application/json", body),
            Answer { body, json_length: Some(length) } => {
                let mut response = respond("application/octet-stream", body);
                response.headers_mut().insert(JSON_LENGTH, length.into());
                response
            }
        })
    }
}

fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes <= BRIEF_BYTES { work() } else { tokio::task::block_in_place(work) }
}

fn respond(content_type: &'static str, body: Vec<u8>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn to_json(value: &Value) -> Response {
    respond("application/json", value.to_string().into())
}

fn refuse(Refusal { status, reason }: Refusal) -> Response {
    let mut response = to_json(&json!({"error": shorten(&reason, 2000)}));
    *response.status_mut() = status;
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
