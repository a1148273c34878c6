//! Keeps a runner's folder within its limits. What is only kept warm goes first.

use std::cmp::Reverse;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hexfleet_kernel::text::size;
use hexfleet_snapshot::{disk_use, disk_use_without};

use super::{Runner, WarmSite};

/// While there is room, a pack stays for this long after its last use.
const PACK_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Clone, Copy)]
pub struct DiskLimits {
    /// The most that the runner's folder may hold.
    pub max_used: u64,
    /// What to leave free on its file system.
    pub min_free: u64,
}

#[derive(Clone, Copy)]
struct Usage {
    used: u64,
    free: u64,
}

impl DiskLimits {
    /// How many bytes must go.
    fn excess(self, Usage { used, free }: Usage) -> u64 {
        used.saturating_sub(self.max_used).max(self.min_free.saturating_sub(free))
    }

    fn describe(self, Usage { used, free }: Usage) -> String {
        if used > self.max_used {
            format!("its folder holds {}, and --max-disk is {}", size(used), size(self.max_used))
        } else {
            format!("its disk has {} free, and --min-free is {}", size(free), size(self.min_free))
        }
    }
}

impl Runner {
    /// Returns what is still wrong afterwards.
    pub(super) async fn make_room(&self) -> io::Result<Option<String>> {
        self.spare.sweep(PACK_LIFE).await?;
        self.cache.sweep(PACK_LIFE)?;
        self.host.cache.sweep().await?;
        let mut idle: Vec<_> = self.state.lock().sites.clone().into_iter().collect();
        idle.sort_by_key(|(_, warm)| Reverse(warm.last_used));

        let mut usage = self.usage().await?;
        while self.disk.excess(usage) > 0 {
            self.spare.sweep(Duration::ZERO).await?;
            // Of entries and workspaces, whichever was used longest ago goes.
            let oldest_workspace = idle.last().map(|(_, warm)| warm.last_used.elapsed());
            if self.host.cache.evict(oldest_workspace.unwrap_or_default()).await? {
                usage = self.usage().await?;
                continue;
            }
            let evicted = idle.pop();
            if let Some((run, WarmSite { site, .. })) = &evicted {
                let Some(mut site) = site.try_lock().ok().filter(|site| site.is_some()) else {
                    continue;
                };
                self.remove_workspace(*run, &mut site).await;
            }
            self.cache.sweep(Duration::ZERO)?;
            usage = self.usage().await?;
            if evicted.is_none() && self.disk.excess(usage) > 0 {
                self.abandon_largest(usage).await?;
                return Ok(Some(format!("it is short of disk: {}", self.disk.describe(usage))));
            }
        }
        Ok(None)
    }

    /// A disk that others have filled is no reason to end a modest attempt.
    async fn abandon_largest(&self, usage: Usage) -> io::Result<()> {
        let (working, mut sized) = (self.state.lock().working.clone(), Vec::new());
        // One that is on its way out will make room.
        if working.values().any(|controls| controls.stop.check().is_err()) {
            return Ok(());
        }
        for (id, controls) in working {
            let site = self.state.lock().sites.get(&id.run).cloned();
            let bytes = site.map_or(0, |site| site.cached_bytes.load(Ordering::Relaxed))
                + disk_use(&self.workspace_dir(id.run)).await?
                + disk_use(&self.outbox.folder(id)).await?;
            sized.push((bytes, controls.stop));
        }
        if let Some((bytes, stop)) = sized.into_iter().max_by_key(|(bytes, _)| *bytes)
            && (usage.used > self.disk.max_used || bytes > self.disk.min_free)
        {
            stop.abandon(format!(
                "it took {} of its runner's disk: {}",
                size(bytes),
                self.disk.describe(usage)
            ));
        }
        Ok(())
    }

    async fn usage(&self) -> io::Result<Usage> {
        let system = rustix::fs::statvfs(&self.dir)?;
        Ok(Usage {
            // Entries never change, so their many files need not be counted again.
            used: disk_use_without(&self.dir, self.host.cache.entries_folder()).await?
                + self.host.cache.bytes(),
            free: system.f_bavail.saturating_mul(system.f_frsize),
        })
    }
}
