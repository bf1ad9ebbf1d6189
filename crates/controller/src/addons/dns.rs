//! Asks DNS servers directly, so that the answer is one pod's and not the Service's.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures::{StreamExt, stream};
use kubeturn_core::addons::dns::{Answer, Answers};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::net::UdpSocket;

const TIMEOUT: Duration = Duration::from_secs(1);
const TRIES: usize = 2;
const AT_ONCE: usize = 128;

pub(super) async fn ask(questions: BTreeSet<(SocketAddr, String)>) -> Answers {
    let ask = async |(server, name): (SocketAddr, String)| {
        let answer = match tokio::join!(query(server, &name, TYPE::A), query(server, &name, TYPE::AAAA)) {
            (Answer::Addresses(four), Answer::Addresses(six)) => Answer::Addresses([four, six].concat()),
            (Answer::Addresses(all), _) | (_, Answer::Addresses(all)) if !all.is_empty() => Answer::Addresses(all),
            (four, _) => four,
        };
        ((server, name), answer)
    };
    stream::iter(questions).map(ask).buffer_unordered(AT_ONCE).collect().await
}

async fn query(server: SocketAddr, name: &str, kind: TYPE) -> Answer {
    for _ in 0..TRIES {
        if let Ok(Some(answer)) = tokio::time::timeout(TIMEOUT, exchange(server, name, kind)).await {
            return answer;
        }
    }
    Answer::Silent
}

/// Each query has a socket of its own, so its ID need not differ from another's.
async fn exchange(server: SocketAddr, name: &str, kind: TYPE) -> Option<Answer> {
    let any = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(server).await.ok()?;
    let mut query = Packet::new_query(1);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
    socket.send(&query.build_bytes_vec().ok()?).await.ok()?;
    let mut bytes = vec![0; 1500];
    let length = socket.recv(&mut bytes).await.ok()?;
    let reply = Packet::parse(&bytes[..length]).ok()?;
    let addresses = reply.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(a) => Some(IpAddr::from(Ipv4Addr::from(a.address))),
        RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).into()),
        _ => None,
    });
    Some(match reply.rcode() {
        RCODE::NoError | RCODE::NameError => Answer::Addresses(addresses.collect()),
        RCODE::ServerFailure => Answer::Failed("SERVFAIL".into()),
        other => Answer::Failed(format!("{other:?}").to_uppercase()),
    })
}
