//! Bounds the replies that `object_store` reads into memory whole: listings, errors and credentials.

use async_trait::async_trait;
use http_body_util::{BodyExt, Limited};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};

/// A page of 1,000 of the longest names takes a quarter of this.
const LONGEST_REPLY: usize = 8 << 20;

/// Marks a request for an object's bytes, which the store reads only as far as they are authentic.
#[derive(Clone)]
pub(crate) struct Streamed;

#[derive(Debug)]
pub(crate) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Bounded(client)))
    }
}

#[derive(Debug)]
struct Bounded(HttpClient);

#[async_trait]
impl HttpService for Bounded {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        let reply = self.0.execute(request).await?;
        if is_streamed && reply.status().is_success() {
            return Ok(reply);
        }
        let failure = |error| HttpError::new(HttpErrorKind::Decode, std::io::Error::other(error));
        Ok(reply
            .map(|body| HttpResponseBody::new(Limited::new(body, LONGEST_REPLY).map_err(failure))))
    }
}
