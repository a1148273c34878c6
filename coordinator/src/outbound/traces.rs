//! Exports the spans that the journal holds. They wait there for as long as the collector is away.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use hexfleet_telemetry::{Delivery, export_entry, has_spans};

use super::run_entry;
use crate::Shared;
use crate::store::Feed;

const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(crate) async fn export(shared: Arc<Shared>, feed: Feed) {
    let mut is_failing = false;
    loop {
        let (mut sent, delivery) = (Vec::new(), Delivery::begin());
        for offered in feed.handful().await.collect::<Vec<_>>().await {
            match run_entry(&shared, &offered, has_spans).await {
                Ok(Some((entry, record))) => {
                    export_entry(&record, &entry);
                    sent.push(offered);
                }
                Ok(None) => offered.done().await,
                Err(_) => offered.again_after(RETRY_PAUSE).await,
            }
        }
        if sent.is_empty() {
            continue;
        }
        let flushed = delivery.confirm().await;
        if let (Err(why), false) = (&flushed, std::mem::replace(&mut is_failing, flushed.is_err()))
        {
            tracing::warn!(
                "the trace collector takes no spans, and they will be sent again: {why}"
            );
        }
        for offered in sent {
            if is_failing { offered.again_after(RETRY_PAUSE).await } else { offered.done().await }
        }
        if is_failing {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
