//! An API server on a loopback port that gives recorded answers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

/// Serves until the test ends, and returns a kubeconfig. `answers` has one for each path, whatever the method.
pub fn start(answers: Value) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A client that gets no answer fails its own test.
            let _ = answer(&stream, &answers);
        }
    });
    json!({
        "current-context": "recorded",
        "contexts": [{"name": "recorded", "context": {"cluster": "recorded"}}],
        "clusters": [{"name": "recorded", "cluster": {"server": url}}],
    })
}

fn answer(mut stream: &TcpStream, answers: &Value) -> io::Result<()> {
    let missing = json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404});
    let (status, body) = match answers.get(read_request(stream)?) {
        Some(body) => ("200 OK", body.to_string()),
        None => ("404 Not Found", missing.to_string()),
    };
    write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Returns the path, without its query.
fn read_request(stream: &TcpStream) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    // Closing with unread bytes would reset the connection.
    reader.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
    Ok(path.unwrap_or_default().into())
}
