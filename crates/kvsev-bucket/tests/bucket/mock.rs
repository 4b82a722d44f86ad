//! A server on loopback that gives S3's replies from a script.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use kvsev::Bucket;
use kvsev_bucket::object_store::aws::AmazonS3Builder;

pub(crate) enum Reply {
    Whole(u16, String),
    /// Its body goes on until the client hangs up.
    Endless(u16),
    /// It promises more than it sends, and hangs up.
    Cut,
    Silence,
}

pub(crate) struct Mock {
    pub(crate) bucket: Arc<dyn Bucket>,
    /// Each request's first line and headers, in lower case.
    pub(crate) requests: Arc<Mutex<Vec<String>>>,
}

pub(crate) fn settings(endpoint: &str) -> AmazonS3Builder {
    let s3 = AmazonS3Builder::new().with_access_key_id("id");
    s3.with_secret_access_key("hunter2").with_endpoint(endpoint)
}

fn read_request(stream: &mut TcpStream) -> Option<String> {
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    while !bytes.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte).ok()?;
        bytes.push(byte[0]);
    }
    let text = String::from_utf8(bytes).unwrap().to_lowercase();
    let length = text
        .lines()
        .find_map(|it| it.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
    stream.read_exact(&mut body).ok().map(|()| text)
}

fn answer(mut stream: TcpStream, reply: Reply) -> std::io::Result<()> {
    let mut begin = |status, length: usize| {
        let headers =
            "etag: \"1\"\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nconnection: close";
        write!(
            stream,
            "HTTP/1.1 {status} X\r\n{headers}\r\ncontent-length: {length}\r\n\r\n"
        )
    };
    match reply {
        Reply::Whole(status, body) => {
            begin(status, body.len()).and_then(|()| stream.write_all(body.as_bytes()))
        }
        Reply::Cut => begin(200, 100).and_then(|()| stream.write_all(b"part")),
        Reply::Silence => stream.read(&mut [0]).map(drop),
        Reply::Endless(status) => {
            begin(status, 1 << 40)?;
            std::io::copy(&mut std::io::repeat(b' '), &mut stream).map(drop)
        }
    }
}

impl Mock {
    /// `script` gets the number of each request, from 0.
    pub(crate) fn start(script: impl Fn(usize) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let heard = requests.clone();
        thread::spawn(move || {
            for (n, mut stream) in listener.incoming().map(Result::unwrap).enumerate() {
                heard.lock().unwrap().extend(read_request(&mut stream));
                let reply = script(n);
                thread::spawn(move || answer(stream, reply));
            }
        });
        let s3 = settings(&endpoint).with_allow_http(true);
        let bucket = kvsev_bucket::open_with("s3://shop/orders", s3).unwrap();
        Self { bucket, requests }
    }
}
