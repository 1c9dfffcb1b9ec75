use alloc::vec;

use super::*;
use crate::errno::{EAGAIN, EPIPE, ETOOMANYREFS};
use crate::file::OpenFile;
use crate::watch::Waker;

fn pair(kind: Kind) -> [UnixSocket; 2] {
    UnixSocket::pair(kind, SandboxId::default(), Sender { process: 1, user: 0, group: 0 })
}

fn open_pair() -> [Rc<OpenFile>; 2] {
    pair(Kind::Stream).map(|end| OpenFile::new(end, 0).unwrap())
}

fn pass(through: &OpenFile, file: &Rc<OpenFile>) {
    let files = vec![Parcel::new(file.clone()).unwrap()];
    let socket = through.downcast::<UnixSocket>().unwrap();
    assert_eq!(socket.send(b"x", None, &mut Envelope { files, ..Envelope::default() }), Ok(1));
}

#[test]
fn shutting_one_direction_leaves_the_other() {
    let [left, right] = pair(Kind::Stream);
    let mut room = [0; 2];
    left.write(b"hi").unwrap();
    left.shutdown(Shutdown::Write).unwrap();
    assert_eq!(left.write(b"x"), Err(EPIPE));
    assert_eq!(right.receive(&mut room, Receive::Peek).map(|it| it.0), Ok(2));
    assert_eq!([right.read(&mut room), right.read(&mut room)], [Ok(2), Ok(0)]);
    assert_eq!(right.write(b"ok"), Ok(2));
    assert!(!left.readiness().contains(Events::HANG_UP));
    drop(right);
    assert!(left.readiness().contains(Events::HANG_UP));
    assert_eq!((left.read(&mut room), &room), (Ok(2), b"ok"));
}

#[test]
fn a_writer_that_was_cut_short_hears_of_room() {
    let [left, right] = pair(Kind::Stream);
    assert_eq!(left.write(&vec![0; 2 * DEFAULT_BYTES]), Ok(DEFAULT_BYTES));
    let waker = Rc::new(Waker::new(0));
    waker.set_asleep(true);
    left.watchers().unwrap().add(waker.clone(), Events::WRITABLE).unwrap();
    right.read(&mut [0; 4096]).unwrap();
    assert!(!waker.is_asleep());
}

#[test]
fn empty_datagrams_fill_a_queue() {
    let [left, _right] = pair(Kind::Datagram);
    assert_eq!((0..1000).find_map(|_| left.write(&[]).err()), Some(EAGAIN));
}

#[test]
fn a_cycle_is_closed_once_nobody_can_receive_it_and_no_sooner() {
    let ([left, right], [sender, holder]) = (open_pair(), open_pair());
    pass(&left, &left);
    pass(&left, &right);
    pass(&right, &right);
    pass(&sender, &left);
    let watched = [&left, &right].map(Rc::downgrade);
    drop((left, right));
    collect_cycles();
    assert!(watched.iter().all(|it| it.upgrade().unwrap().object.readable_bytes() != Ok(0)));
    drop(holder);
    assert!(watched.iter().all(|it| it.strong_count() == 0));
}

#[test]
fn the_longest_chain_closes_on_a_small_stack() {
    let close_chain = || {
        let [_, mut head] = open_pair();
        let tail = Rc::downgrade(&head);
        let mut senders = Vec::new();
        for _ in 0..flight::MAX_IN_FLIGHT {
            let [sender, receiver] = open_pair();
            pass(senders.push_mut(sender), &head);
            head = receiver;
        }
        assert_eq!(Parcel::new(head.clone()).err(), Some(ETOOMANYREFS));
        drop(head);
        assert_eq!(tail.strong_count(), 0);
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(close_chain).unwrap().join().unwrap();
}
