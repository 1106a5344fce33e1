//! Accepts connections, bounds how slow they may be, and drains them.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Notify;
use tokio_io_timeout::TimeoutStream;

use super::routes::Server;
use crate::text::note;

/// Long enough that a burst of clients gets answers and not resets.
const BACKLOG: u32 = 4096;
/// Bounds a request's head, and what a connection keeps between requests.
const BUFFER_BYTES: usize = 128 << 10;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // The usual 1,024 files would leave clients waiting where they should get a 503.
    _ = rlimit::increase_nofile_limit(1 << 16);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `drain` is notified, and then until every request that has begun is answered.
pub async fn accept(listener: TcpListener, server: Arc<Server>, timeout: Duration, drain: Arc<Notify>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(BUFFER_BYTES);
    let open = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = drain.notified() => break,
        };
        match accepted {
            Ok((stream, _)) => {
                _ = stream.set_nodelay(true);
                let mut stream = TimeoutStream::new(stream);
                stream.set_write_timeout(Some(timeout));
                let server = server.clone();
                // When a client hangs up, hyper drops this future, which cancels the request.
                let service = service_fn(move |request| {
                    let server = server.clone();
                    async move { Ok::<_, Infallible>(server.answer(request).await) }
                });
                tokio::spawn(open.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service)));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                note(format!("warning: cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
    drop(listener);
    open.shutdown().await;
}
