use std::os::unix::fs::{MetadataExt, symlink};

use hexfleet_protocol::blobs::Hasher;
use hexfleet_snapshot::Secret;
use tempfile::TempDir;

use super::*;

fn key(recipe: &str, inputs: &[&str]) -> Key {
    let hash = |text: &&str| Hasher::of(text.as_bytes());
    Key {
        ground: hash(&"image"),
        recipe: hash(&recipe),
        inputs: inputs.iter().map(hash).collect(),
        kept: hash(&""),
    }
}

fn shared() -> CacheScope {
    CacheScope::Shared { url: "url".to_owned() }
}

fn own() -> CacheScope {
    CacheScope::Own { owner: None, repository: "name".to_owned() }
}

fn wanted<'a>(key: &'a Key, scope: &'a CacheScope) -> Wanted<'a> {
    Wanted { key, scopes: vec![scope], renewal: None, network: &Network::Open, takes_updated: true }
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs_err::create_dir_all(path.parent().unwrap()).unwrap();
    fs_err::write(path, content).unwrap();
}

struct Bench {
    dir: TempDir,
    cache: Cache,
}

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { cache: Cache::new(dir.path().join("cache"), u64::MAX), dir }
    }

    /// `setup` fills the folder `deps` of the working tree that it is given.
    async fn make(
        &self,
        key: Key,
        scope: CacheScope,
        setup: impl FnOnce(&Path),
    ) -> (Entry, Option<String>) {
        let dir = self.dir.path().join(Uuid::new_v4().to_string());
        let root = dir.with_extension("root");
        setup(&root);
        let draft = Draft {
            root,
            ignored: vec!["deps".into()],
            home: None,
            is_unconfined: true,
            owner: None,
        };
        let manifest = Manifest {
            key,
            line: Some(scope.line("", &Default::default())),
            scope: Some(scope),
            renewal: None,
            image: None,
            network: Network::Open,
            is_updated: false,
            cold_start: Duration::ZERO,
            shortfall: None,
            made_at: SystemTime::now(),
            bytes: 0,
        };
        let secret = Secret { name: "TOKEN".to_owned(), value: "hunter2".to_owned() };
        Entry::make(&dir, draft, manifest, vec![secret]).await.unwrap()
    }

    async fn add(&self, key: Key, scope: CacheScope, name: &str) -> Entry {
        let (entry, _) = self.make(key, scope, |root| write(&root.join("deps/name"), name)).await;
        self.cache.add(entry).await.unwrap()
    }

    async fn nearest(&self, key: &Key, scope: &CacheScope) -> Option<String> {
        let entry = self.cache.nearest(&wanted(key, scope)).await.unwrap()?;
        Some(fs_err::read_to_string(entry.files().join("deps/name")).unwrap())
    }
}

#[tokio::test]
async fn the_nearest_entry_has_most_inputs_in_common_and_a_shared_one_has_the_same_recipe() {
    let bench = Bench::new();
    bench.add(key("make", &["a1", "b1"]), shared(), "near").await;
    bench.add(key("make", &["a2", "b2"]), shared(), "newer").await;
    bench.add(key("evil", &["a1", "b3"]), shared(), "a stranger's").await;
    bench.add(key("other", &[]), own(), "own").await;
    assert_eq!(bench.nearest(&key("make", &["a1", "b3"]), &shared()).await.unwrap(), "near");
    assert_eq!(bench.nearest(&key("make", &["a3", "b3"]), &shared()).await.unwrap(), "newer");
    assert_eq!(bench.nearest(&key("new", &["a1", "b3"]), &shared()).await, None);
    assert_eq!(bench.nearest(&key("new", &["a1", "b3"]), &own()).await.unwrap(), "own");
}

#[tokio::test]
async fn a_shared_entry_serves_only_those_who_could_reach_no_more_than_its_maker() {
    let (bench, key, scope) = (Bench::new(), key("make", &[]), shared());
    let hosts = |hosts: &str| Network::Hosts(hosts.split(' ').map(str::to_owned).collect());
    let networks = [Network::None, hosts("a"), hosts("a b"), hosts("c"), Network::Open];
    let mut served = Vec::new();
    for made_with in [Network::None, hosts("a b"), hosts("c"), Network::Open] {
        let fill = |root: &Path| write(&root.join("deps/name"), "");
        let (mut entry, _) = bench.make(key.clone(), shared(), fill).await;
        entry.manifest.network = made_with;
        let dir = entry.files().with_file_name(Manifest::FILE);
        write(&dir, hexfleet_protocol::to_json(&entry.manifest));
        bench.cache.add(entry).await.unwrap();
        let mut count = 0;
        for network in &networks {
            let found = bench.cache.find(&Wanted { network, ..wanted(&key, &scope) }).await;
            count += found.unwrap().iter().count();
        }
        served.push((count, bench.cache.listing().len()));
    }
    assert_eq!(served, [(1, 1), (3, 1), (4, 2), (5, 1)]);
}

#[tokio::test]
async fn an_entry_in_use_outlasts_its_eviction_and_its_replacement() {
    let (bench, key) = (Bench::new(), key("make", &[]));
    let in_use = bench.add(key.clone(), own(), "old").await;
    assert!(!bench.cache.evict(Duration::ZERO).await.unwrap());
    bench.add(key.clone(), own(), "new").await;
    assert_eq!(
        (bench.nearest(&key, &own()).await.unwrap(), bench.cache.listing().len()),
        ("new".to_owned(), 1)
    );
    let old = in_use.files();
    assert!(old.join("deps/name").exists());
    drop(in_use);
    // A process that another test starts just now may hold the lock for a moment.
    while old.exists() {
        bench.cache.sweep().await.unwrap();
    }
}

#[tokio::test]
async fn any_damage_is_noticed() {
    let damages: [fn(&Path); 6] = [
        |dir| write(&dir.join("files/deps/name"), "same"),
        |dir| write(&dir.join("files/deps/added"), ""),
        |dir| fs_err::remove_file(dir.join("files/deps/name")).unwrap(),
        |dir| fs_err::remove_dir_all(dir.join("files")).unwrap(),
        |dir| write(&dir.join("contents.json"), "{"),
        |dir| write(&dir.join("manifest.json"), ""),
    ];
    for damage in damages {
        let (bench, key) = (Bench::new(), key("make", &[]));
        let old = |root: &Path| {
            write(&root.join("deps/name"), "size");
            File::open(root.join("deps/name"))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
        };
        let entry = bench.cache.add(bench.make(key.clone(), own(), old).await.0).await.unwrap();
        damage(entry.files().parent().unwrap());
        assert_eq!(bench.nearest(&key, &own()).await, None);
    }
}

#[tokio::test]
async fn a_secret_is_found_in_any_file_link_or_name() {
    let bench = Bench::new();
    let places: [fn(&Path); 3] = [
        |root| write(&root.join("deps/big"), [&vec![0; (1 << 20) - 3][..], b"hunter2"].concat()),
        |root| {
            fs_err::create_dir_all(root.join("deps"))
                .and_then(|()| symlink("/hunter2", root.join("deps/link")))
                .unwrap()
        },
        |root| write(&root.join("deps/hunter2.json"), ""),
    ];
    for setup in places {
        let (entry, leak) = bench.make(key("make", &[]), own(), setup).await;
        assert!(
            entry.manifest.scope.is_none()
                && leak.unwrap().starts_with("the secret TOKEN is in deps/")
        );
    }
}

#[tokio::test]
async fn a_copy_has_its_own_paths_and_the_entrys_times_and_follows_no_link() {
    let bench = Bench::new();
    let setup = |root: &Path| {
        write(&root.join("deps/script"), format!("#!{}/deps/python", root.display()));
        write(&root.join("deps/binary"), format!("\0{}", root.display()));
        write(&root.join("deps/linked/file"), "");
        write(&root.join("deps/tracked"), "the entry's");
        symlink(root.join("src"), root.join("deps/link")).unwrap();
    };
    let (entry, _) = bench.make(key("make", &[]), own(), setup).await;
    let (copy, outside) = (bench.dir.path().join("copy"), bench.dir.path().join("outside"));
    write(&copy.join("deps/tracked"), "the run's");
    fs_err::create_dir(&outside).unwrap();
    symlink(&outside, copy.join("deps/linked")).unwrap();
    entry.copy_files(&copy, None).await.unwrap();

    let read =
        |root: &Path, name: &str| fs_err::read_to_string(root.join("deps").join(name)).unwrap();
    assert_eq!(read(&copy, "script"), format!("#!{}/deps/python", copy.display()));
    assert_eq!(
        (read(&copy, "binary"), read(&copy, "tracked")),
        (read(&entry.files(), "binary"), "the run's".to_owned())
    );
    assert_eq!(fs_err::read_link(copy.join("deps/link")).unwrap(), copy.join("src"));
    assert_eq!(fs_err::read_dir(outside).unwrap().count(), 0);
    let [own, theirs] =
        [copy, entry.files()].map(|root| root.join("deps/binary").metadata().unwrap());
    assert!(own.ino() != theirs.ino() && own.modified().unwrap() == theirs.modified().unwrap());
}
