//! Recordings of the agent CLIs, damaged at random.

#[path = "../../tests/damage.rs"]
mod damage;

use proptest::prelude::*;
use proptest::sample::select;

use self::damage::{damaged, damages, seeded};
use super::testing::{play, recording, sent, speaking, turn};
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
    fn a_damaged_dialogue_is_answered_in_json_and_gives_steps_that_can_be_stored(
        kind in select(vec![WorkerKind::Claude, WorkerKind::Codex, WorkerKind::Acp]),
        case in select(vec!["dialogue", "dialogue-resumed"]),
        damages in damages(),
        steer_at in 0..30usize,
    ) {
        let worker = Worker { kind, ..Worker::default() };
        let work = hexfleet_kernel::attempt::AgentWork { worker, read_only: true, ..Default::default() };
        let mut session = speaking(&turn(&work, "p", &Default::default()));
        for (number, line) in damaged(&recording(kind, case), &damages).split_inclusive('\n').enumerate() {
            if number == steer_at {
                session.steer("left");
            }
            play(&mut session, line.as_bytes());
        }
        prop_assert!(sent(&mut session)[0].is_object());
        for event in session.finish().1 {
            let step = shortened(event, &str::to_owned).kind;
            prop_assert_eq!(serde_json::from_value(serde_json::json!(step)).ok(), Some(step));
        }
    }

    #[test]
    fn lines_of_noise_change_nothing((kind, case) in recordings(), noise: Vec<u8>) {
        let clean = recording(kind, case);
        let noisy = clean.lines().flat_map(|line| [line.as_bytes(), b"\r\n", &noise, b"\n"]);
        let noisy = noisy.collect::<Vec<_>>().concat();
        prop_assert_eq!(read(kind, &noisy, 4096), read(kind, clean.as_bytes(), 4096));
    }
}
