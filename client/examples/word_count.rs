// Counts words with two map tasks and four reduce partitions. Start `humpyard dev`, then:
// cargo run --example word_count -- 127.0.0.1:7450
use std::collections::BTreeMap;

use humpyard_client::{Address, Client, Config, MapIndex, Result, ShuffleId, ShuffleSpec};

#[tokio::main]
async fn main() -> Result<()> {
    let masters = std::env::args().nth(1).unwrap_or("127.0.0.1:7450".into());
    let client = Client::connect(Config::new(Address::parse_list(&masters)?), "word count").await?;
    let shuffle = client.register(ShuffleSpec::new(ShuffleId(0), 2, 4))?;

    let mut outputs = Vec::new();
    for (map, text) in (0..).zip(["the cars roll over the hump", "the yard sorts the cars"]) {
        let mut writer = shuffle.writer(MapIndex(map)).await?;
        for word in text.split(' ') {
            writer.write(word.len() as u32 % 4, word.as_bytes()).await?;
        }
        outputs.push(writer.finish().await?);
    }
    shuffle.commit().await?;

    for partition in 0..4 {
        let mut counts = BTreeMap::<String, u32>::new();
        let mut reader = shuffle.reader(partition..partition + 1, &outputs).await?;
        while let Some(batch) = reader.next().await? {
            for word in batch.records() {
                *counts.entry(String::from_utf8_lossy(word).into()).or_default() += 1;
            }
        }
        println!("partition {partition}: {counts:?}");
    }
    client.close().await
}
