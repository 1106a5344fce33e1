//! Serves a pool of networks over the Open Inference Protocol's HTTP routes, which KServe and Triton's clients speak.
//!
//! ```text
//! cargo run --release --example serve -- ../models/digits.mge
//! curl http://127.0.0.1:8000/v2/models/digits
//! ```

mod protocol;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use megenginelite::{Device, ErrorKind, Network, NetworkPool};
use serde_json::{Value, json};

use protocol::Request;

const MAX_BODY_BYTES: usize = 64 << 20;
/// With binary tensors, this header says where the JSON ends and they begin.
const JSON_LENGTH: &str = "inference-header-content-length";

#[derive(Parser)]
struct Args {
    /// A .mge or ONNX file
    model: PathBuf,
    /// The model's name in routes [default: the file's, less its extension]
    #[arg(long)]
    name: Option<String>,
    /// There is no authentication: listen beyond this machine only behind something that has it
    #[arg(long, default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    /// One network is loaded for each; that many requests run at once
    #[arg(long, value_delimiter = ',', default_value = "auto,auto")]
    devices: Vec<Device>,
}

struct Service {
    name: String,
    metadata: Value,
    pool: NetworkPool,
}

type Route = Path<HashMap<String, String>>;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let pool = Network::builder().load_pool(&args.model, args.devices)?;
    let name = args.name.unwrap_or_else(|| args.model.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    let metadata = protocol::metadata(&name, &*pool.get_async().await);
    let server = json!({"name": "megenginelite", "version": "1", "extensions": ["binary_tensor_data"]});
    let model = Router::new().route("/", get(describe)).route("/ready", get(ready)).route("/infer", post(infer));
    let routes = Router::new()
        .route("/v2", get(Json(server)))
        .route("/v2/health/live", get(Json(json!({"live": true}))))
        .route("/v2/health/ready", get(Json(json!({"ready": true}))))
        .nest("/v2/models/{name}", model.clone())
        .nest("/v2/models/{name}/versions/1", model)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(Service { name: name.clone(), metadata, pool }));
    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    println!("serving http://{}/v2/models/{name}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

async fn describe(State(service): State<Arc<Service>>, route: Route) -> Result<Json<Value>, Refusal> {
    service.check(&route).map(|()| Json(service.metadata.clone()))
}

async fn ready(State(service): State<Arc<Service>>, route: Route) -> Result<Json<Value>, Refusal> {
    service.check(&route).map(|()| Json(json!({"name": service.name, "ready": true})))
}

async fn infer(
    State(service): State<Arc<Service>>,
    route: Route,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    service.check(&route)?;
    let json_length = headers.get(JSON_LENGTH).map_or(Some(body.len()), |length| length.to_str().ok()?.parse().ok());
    let parts = json_length.and_then(|length| body.split_at_checked(length));
    let (json, mut binary) = parts.context("Inference-Header-Content-Length is not a length within the body")?;
    let request: Request = serde_json::from_slice(json).context("the request is not valid")?;

    let mut network = service.pool.get_async().await;
    for input in &request.inputs {
        let tensor = input.to_tensor(&mut binary).with_context(|| format!("input {:?}", input.name))?;
        network.set_input(&input.name, &tensor)?;
    }
    // If the client hangs up, this future is dropped, and the network goes back to the pool.
    network.run_async().await?;

    let (answer, binary) = request.answer(&service.name, &network)?;
    if binary.is_empty() {
        return Ok(Json(answer).into_response());
    }
    let json = answer.to_string().into_bytes();
    Ok(([(JSON_LENGTH, json.len())], [json, binary].concat()).into_response())
}

impl Service {
    fn check(&self, route: &Route) -> Result<(), Refusal> {
        if route["name"] == self.name {
            return Ok(());
        }
        Err(Refusal(StatusCode::NOT_FOUND, format!("the only model here is {:?}", self.name)))
    }
}

struct Refusal(StatusCode, String);

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.downcast_ref().map(megenginelite::Error::kind) {
            Some(ErrorKind::Device | ErrorKind::OutOfMemory | ErrorKind::Internal) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}
