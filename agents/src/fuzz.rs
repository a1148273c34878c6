//! Recordings of the agent CLIs, damaged at random.

#[path = "../../tests/damage.rs"]
mod damage;

use proptest::prelude::*;
use proptest::sample::select;

use self::damage::{damaged, damages, seeded};
use super::testing::recording;
use super::*;

fn recordings() -> impl Strategy<Value = (WorkerKind, &'static str)> {
    use WorkerKind::{Claude, Codex};
    let cases = ["success", "resume", "recovers", "fails-midway", "rate-limit", "auth-failure"];
    prop_oneof![
        3 => (select(WorkerKind::AGENT_CLIS), select(cases.to_vec())),
        1 => (select(vec![Claude, Codex]), Just("usage-limit")),
    ]
}

/// All that is made of `stream`, when it comes in pieces of `size`.
fn read(kind: WorkerKind, stream: &[u8], size: usize) -> (Summary, Vec<Event>) {
    let mut session = Session::reading(Given::of(kind));
    stream.chunks(size).for_each(|piece| _ = session.handle_output(piece));
    session.finish()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_stream_reads_alike_in_pieces_of_any_size(
        (kind, case) in recordings(),
        damages in damages(),
        size in 1..300usize,
    ) {
        let stream = damaged(&recording(kind, case), &damages).into_bytes();
        prop_assert_eq!(read(kind, &stream, size), read(kind, &stream, usize::MAX));
    }

    #[test]
    fn lines_of_noise_change_nothing((kind, case) in recordings(), noise: Vec<u8>) {
        let clean = recording(kind, case);
        let noisy = clean.lines().flat_map(|line| [line.as_bytes(), b"\r\n", &noise, b"\n"]);
        let noisy = noisy.collect::<Vec<_>>().concat();
        prop_assert_eq!(read(kind, &noisy, 4096), read(kind, clean.as_bytes(), 4096));
    }
}
