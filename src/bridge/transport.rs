//! The socket under a connection, with TLS for `amqps://`.
//!
//! lapin's own TLS brings some fifty crates for reading PKCS #12 files. lapin takes its
//! sockets' type from its reactor, so ours makes boxed ones, which can be wrapped at will.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{AsyncGlobalExecutor, AsyncIO, Runtime};
use futures_lite::{AsyncRead, AsyncWrite, Stream};
use futures_rustls::TlsConnector;
use futures_rustls::pki_types::ServerName;
use futures_rustls::rustls::crypto::ring;
use futures_rustls::rustls::{ClientConfig, RootCertStore};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};

use super::frame_filter::FrameFilter;

pub async fn connect(uri: AMQPUri, name: String) -> lapin::Result<Connection> {
    let runtime = Runtime::new(RuntimeParts::new(AsyncGlobalExecutor, AnyTransport));
    let dial = async |uri: AMQPUri, runtime: Runtime<_>| {
        let (host, port) = (uri.authority.host, uri.authority.port);
        let socket =
            AnyTransport.tcp_connect(runtime.to_socket_addrs((host.clone(), port))).await?;
        let socket = match uri.scheme {
            AMQPScheme::AMQP => socket,
            AMQPScheme::AMQPS => encrypt(socket, host).await?,
        };
        Ok(AsyncTcpStream::Plain(Box::new(FrameFilter::new(socket)) as Box<dyn Transport>))
    };
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    Connection::connector(uri, runtime, dial, properties).await
}

async fn encrypt(socket: Box<dyn Transport>, host: String) -> io::Result<Box<dyn Transport>> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if let Some(error) = found.errors.first().filter(|_| roots.is_empty()) {
        return Err(io::Error::other(error.to_string()));
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
    Ok(Box::new(handshake.map_err(|cause| io::Error::other(format!("TLS failed: {cause}")))?))
}

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Transport for S {}

#[derive(Clone, Debug)]
struct AnyTransport;

impl Reactor for AnyTransport {
    type TcpStream = Box<dyn Transport>;
    type Sleep = async_io::Timer;

    fn register<H: Read + Write + AsFd + AsRawFd + Send + 'static>(
        &self,
        socket: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        AsyncIO.register(socket)
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        AsyncIO.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        AsyncIO.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        let socket = AsyncIO.tcp_connect_addr(address);
        async { Ok(Box::new(socket.await?) as Box<dyn Transport>) }
    }
}
