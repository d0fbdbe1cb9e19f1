use tokio::net::TcpListener;

use super::*;

async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await;
    (near.unwrap(), listener.accept().await.unwrap().0)
}

async fn channels() -> (Channel, Channel) {
    let ((near, far), key) = (sockets().await, Key([1; 32]));
    tokio::try_join!(Channel::connect(near, &key), Channel::accept(far, &key)).unwrap()
}

#[tokio::test]
async fn messages_of_any_length_arrive_whole_and_in_order() {
    let (mut near, mut far) = channels().await;
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 0, 3 * CHUNK, 7];
    let messages = lengths.map(|it| (0..it).map(|_| random.u8(..)).collect::<Vec<_>>());
    let send = async {
        for message in &messages {
            near.sender.send(message).await.unwrap();
        }
    };
    let receive = async {
        for message in &messages {
            assert!(far.receiver.receive().await.unwrap() == *message);
        }
    };
    tokio::join!(send, receive);
}

#[tokio::test]
async fn both_ends_learn_that_their_keys_differ() {
    let ((near, far), keys) = (sockets().await, [Key([1; 32]), Key([2; 32])]);
    let ends = tokio::join!(
        Channel::connect(near, &keys[0]),
        Channel::accept(far, &keys[1])
    );
    assert!(matches!(ends, (Err(Error::WrongKey), Err(Error::WrongKey))));
}

#[tokio::test]
async fn a_stream_that_is_changed_in_any_way_yields_only_a_prefix_of_what_was_sent() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut near, mut far) = channels().await;
        let messages: Vec<_> = (0..4).map(|it| vec![it; random.usize(..40)]).collect();
        let mut frames = Vec::new();
        for message in &messages {
            near.sender.send(message).await.unwrap();
            let mut frame = vec![0; 2 + 1 + message.len() + TAG];
            far.receiver.stream.read_exact(&mut frame).await.unwrap();
            frames.push(frame);
        }
        let at = random.usize(1..3);
        match seed % 4 {
            0 => frames.insert(at, frames[at - 1].clone()),
            1 => frames.swap(at, at + 1),
            2 => frames[at] = (0..random.usize(1..80)).map(|_| random.u8(..)).collect(),
            _ => {
                let byte = random.usize(..frames[at].len());
                frames[at][byte] ^= random.u8(1..);
            }
        }
        near.sender
            .stream
            .write_all(&frames.concat())
            .await
            .unwrap();
        drop(near);
        for message in &messages[..at] {
            assert_eq!(
                far.receiver.receive().await.unwrap(),
                *message,
                "seed {seed}"
            );
        }
        let error = far.receiver.receive().await.unwrap_err();
        // A changed length can also leave the reader waiting for the rest.
        assert!(
            matches!(error, Error::Damaged) || seed % 4 >= 2,
            "seed {seed}: {error}"
        );
    }
}
