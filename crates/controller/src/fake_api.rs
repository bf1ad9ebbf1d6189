//! For tests: a client whose requests go to a function.

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::Value;
use tower::BoxError;

/// The body of each request that had one.
pub(crate) type Bodies = Arc<Mutex<Vec<Value>>>;

/// `answer` gets the request's path. Without an answer, the request fails as one that has timed out does.
pub(crate) fn client(answer: fn(&str) -> Option<Value>) -> (Client, Bodies) {
    let bodies = Bodies::default();
    let shared = Arc::clone(&bodies);
    let service = tower::service_fn(move |request: Request<Body>| {
        let bodies = Arc::clone(&shared);
        async move {
            let answer = answer(request.uri().path());
            let body = request.into_body().collect_bytes().await?;
            bodies.lock().unwrap().extend(serde_json::from_slice(&body).ok());
            let answer = answer.ok_or("192.0.2.1:6443 did not answer")?;
            Ok::<_, BoxError>(Response::new(Body::from(answer.to_string().into_bytes())))
        }
    });
    (Client::new(service, "kubeturn-system"), bodies)
}
