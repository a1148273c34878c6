//! Entries that are too large for a message. Their events go into a blob.

use hexfleet_protocol::blobs::{BlobError, Parcel};
use hexfleet_protocol::journal::{DecodeError, Entry};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Store, Use};

const INLINE_BYTES: usize = 16 * 1024;

impl Store {
    pub(crate) async fn pack<E: Serialize + DeserializeOwned>(
        &self,
        entry: Entry<E>,
        user: Use,
    ) -> Result<Entry<Parcel<E>>, BlobError> {
        let envelope = entry.with(());
        let parcel = Parcel::pack(entry.events, INLINE_BYTES, &self.blobs()).await?;
        if let Parcel::Blob(id) = &parcel {
            self.hold(id, user).await?;
        }
        Ok(envelope.with(parcel))
    }

    pub(crate) async fn unpack<E, F>(&self, packed: Entry<Parcel<E>>) -> Result<Entry<E>, F>
    where
        E: DeserializeOwned,
        F: From<BlobError> + From<DecodeError>,
    {
        let envelope = packed.with(());
        Ok(envelope.with(match packed.events {
            Parcel::Inline(events) => events,
            Parcel::Blob(id) => {
                let json: Box<RawValue> = self.blobs().get_json(&id).await?;
                serde_json::from_str(json.get()).map_err(DecodeError::from)?
            }
        }))
    }
}
