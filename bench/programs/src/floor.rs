//! The least that a replicated shuffle can cost with plain sockets and buffered files. A sender
//! writes to a primary, which forwards to a peer. Both write a file and sync it, and the primary
//! then sends its file back. Nothing is partitioned, framed or checked.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, ensure};
use clap::Parser;

const CHUNK_BYTES: usize = 1 << 20;

#[derive(Parser)]
struct Args {
    /// Gets the two files, which are left there
    folder: PathBuf,
    mebibytes: usize,
}

fn main() -> Result<()> {
    let Args { folder, mebibytes } = Args::parse();
    let ((mut client, from_client), (to_peer, from_primary)) = (connection()?, connection()?);
    let (primary_file, peer_file) = (folder.join("primary"), folder.join("peer"));
    let servers = [
        thread::spawn(move || primary(from_client, to_peer, &primary_file)),
        thread::spawn(move || peer(from_primary, &peer_file)),
    ];
    let chunk: Vec<u8> = rand::random_iter().take(CHUNK_BYTES).collect();
    (0..mebibytes).try_for_each(|_| client.write_all(&chunk))?;
    client.shutdown(Shutdown::Write)?;
    let returned = pump(&mut client, &mut [])?;
    servers.into_iter().try_for_each(|server| server.join().expect("a server panicked"))?;
    ensure!(returned == mebibytes, "only {returned} MiB came back");
    Ok(())
}

fn primary(mut client: TcpStream, mut peer: TcpStream, path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    pump(&mut client, &mut [&mut peer, &mut file])?;
    peer.shutdown(Shutdown::Write)?;
    file.sync_data()?;
    peer.read_exact(&mut [0])?;
    pump(&mut File::open(path)?, &mut [&mut client]).map(drop)
}

fn peer(mut primary: TcpStream, path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    pump(&mut primary, &mut [&mut file])?;
    file.sync_data()?;
    primary.write_all(&[0])
}

/// Copies whole chunks to every sink until the source ends, and counts them.
fn pump(source: &mut impl Read, sinks: &mut [&mut dyn Write]) -> io::Result<usize> {
    let (mut chunk, mut count) = (vec![0; CHUNK_BYTES], 0);
    loop {
        match source.read_exact(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(count),
            outcome => outcome?,
        }
        sinks.iter_mut().try_for_each(|sink| sink.write_all(&chunk))?;
        count += 1;
    }
}

/// Both ends of a connection on loopback.
fn connection() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0))
}
