package cluster

// Postgres is an image with Debian's PostgreSQL and pgbench, for Options.Images.
// It runs as user 999. Its clients look for the server's socket in /tmp.
var Postgres = Image{
	Name:     "resizelet.test/postgres:1",
	Packages: []string{"postgresql"},
	Config:   ImageConfig{User: "999", Env: []string{"PGDATA=/tmp/data", "PGHOST=/tmp", "PGDATABASE=postgres"}},
	Files:    map[string][]byte{"/etc/passwd": []byte("postgres:x:999:0::/tmp:/bin/sh\n")},
}

// PostgresShell begins a script for that image. It stops at the first error, and finds PostgreSQL's programs.
const PostgresShell = "set -e; PATH=$(echo /usr/lib/postgresql/*/bin):$PATH\n"
