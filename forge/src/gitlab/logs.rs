//! A job's log. The API gives it with the runner's own marks, which GitLab's pages hide.

/// What a runner with timestamps puts before each line: the time, and the stream's number and kind.
/// `0` stands for a hex digit, and `?` for `O` or `E`.
const STAMP: &str = "0000-00-00T00:00:00.000000Z 00?";

/// What the job has printed. The marks would use up the few KiB that an agent is given, and a line
/// that the runner has split could hide a token from masking.
pub(super) fn as_printed(trace: &str) -> String {
    let mut log = String::with_capacity(trace.len());
    for line in trace.split_inclusive('\n') {
        let (continues, text) = without_stamp(line).unwrap_or((false, line));
        if continues && log.ends_with('\n') {
            log.pop();
        }
        log.extend(text.split_inclusive('\r').filter(|part| !is_section_mark(part)));
    }
    log
}

/// Whether `line` continues the one before, and its text.
fn without_stamp(line: &str) -> Option<(bool, &str)> {
    let (stamp, rest) = line.split_at_checked(STAMP.len())?;
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'0' => byte.is_ascii_hexdigit(),
        b'?' => matches!(byte, b'O' | b'E'),
        _ => byte == wanted,
    };
    let text = rest.strip_prefix([' ', '+'])?;
    stamp.bytes().zip(STAMP.bytes()).all(fits).then_some((rest.starts_with('+'), text))
}

fn is_section_mark(part: &str) -> bool {
    part.ends_with('\r') && (part.starts_with("section_start:") || part.starts_with("section_end:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_and_sections_go_and_a_split_line_is_joined() {
        let trace = "3Z 01O cut\n\
            2026-01-01T10:00:00.123456Z 00O section_start:1767261600:step_script\r\n\
            2026-01-01T10:00:00.123457Z 00O+$ make\n\
            2026-01-01T10:00:01.000000Z 0aE err\n\
            2026-01-01T10:00:01.000001Z 0aE+or\n";
        assert_eq!(as_printed(trace), "3Z 01O cut\n$ make\nerror\n");
        assert_eq!(as_printed("section_end:1:a\rsection_start:1:b\rNext\n"), "Next\n");
    }

    #[test]
    fn a_jobs_own_times_and_words_stay() {
        let log = "2026-01-01T10:00:00.123456Z INF started\nsection_end: 4\n€€€€€€€€€€€€ a\r\n";
        assert_eq!(as_printed(log), log);
    }
}
