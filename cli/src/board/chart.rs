//! A bar for each day.

use hexfleet_kernel::Day;
use maud::{Markup, html};

const HEIGHT: f64 = 100.0;
const STEP: usize = 10;

/// `words` puts a value as people read it.
pub(super) fn by_day(title: &str, values: &[(&Day, u64)], words: impl Fn(u64) -> String) -> Markup {
    let highest = values.iter().map(|(_, value)| *value).max().unwrap_or(0);
    let height = |value: u64| (value as f64 / highest.max(1) as f64 * HEIGHT).max(1.0);
    let told = |(day, value): &(&Day, u64)| {
        format!("{day}: {}", if *value > 0 { words(*value) } else { "none".to_owned() })
    };
    let all: Vec<_> = values.iter().filter(|(_, value)| *value > 0).map(told).collect();
    html! {
        figure.card.chart {
            figcaption { strong { (title) } span.quiet { @if highest > 0 { "up to " (words(highest)) } @else { "none so far" } } }
            svg viewBox=(format!("0 0 {} {HEIGHT}", values.len() * STEP)) preserveAspectRatio="none" role="img" aria-label=(format!("{title}. {}", all.join(", "))) {
                @for (n, bar @ (_, value)) in values.iter().enumerate() {
                    rect.(if *value > 0 { "busy" } else { "idle" }) x=(n * STEP + 1) y=(HEIGHT - height(*value)) width=(STEP - 2) height=(height(*value)) { title { (told(bar)) } }
                }
            }
            p.axis.quiet { @if let Some((first, _)) = values.first() { span { (first) } span { "today, UTC" } } }
        }
    }
}
