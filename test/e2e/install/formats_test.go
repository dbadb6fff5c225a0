package install_test

import (
	"os/exec"
	"path/filepath"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

const rpmRoot = "rpm-root"

// provideRPM gives the guest Debian's rpm, with its own libraries and an empty database.
func (l *life) provideRPM() {
	dir := l.TempDir()
	l.Must(tools.Run(exec.CommandContext(l.Ctx, "tar", "--create", "--file="+dir+"/rpm.tar", "--directory="+filepath.Join(filepath.Dir(cluster.Resizelet.Path()), rpmRoot),
		"--exclude=./usr/share", "--exclude=*perl*", "--exclude=gconv", ".")))
	l.Must(l.Guest.Copy(l.Ctx, dir, "/opt/rpm", "rpm.tar"))
	l.InGuest(`cd /opt/rpm; tar --extract --file=rpm.tar
		loader=$(find "$PWD" -type f -name 'ld-linux-*' -print -quit)
		cat >/usr/local/bin/rpm <<END
#!/bin/sh
RPM_CONFIGDIR=$PWD/usr/lib/rpm exec $loader --library-path $PWD/lib/x86_64-linux-gnu:$PWD/usr/lib/x86_64-linux-gnu $PWD/usr/bin/rpm --noplugins "\$@"
END
		chmod +x /usr/local/bin/rpm`)
}

func (l *life) useRPM() {
	l.provideRPM()
	first := copyPackage(l.Env, "rpm", firstVersion)
	// The database does not know that dpkg has installed systemd.
	l.wantFailure("rpm --install "+first, "systemd is needed")
	l.installWith("rpm --install --nodeps " + first + "; rpm --verify --nodeps resizelet")
	l.takeOver()
	l.upgradeWith("rpm --upgrade --nodeps " + copyPackage(l.Env, "rpm", nextVersion))
	l.removeWith("rpm --erase resizelet")
}

// useArchive runs the commands of docs/install.md.
func (l *life) useArchive() {
	archive := copyPackage(l.Env, "tar.gz", firstVersion)
	install := "tar -C / -xf " + archive + " && systemctl daemon-reload && systemctl try-restart resizelet"
	l.installWith(install)
	l.takeOver()
	l.upgradeWith(install)
	l.removeWith("resizectl handback && tar -tf " + archive + " | (cd / && xargs rm) && systemctl daemon-reload")
}

func (l *life) upgradeWith(script string) {
	daemon, kubelet := l.show("resizelet", "MainPID"), l.show("kubelet", "ExecMainStartTimestampMonotonic")
	l.InGuest(script)
	l.wantAgent(cluster.Resizelet)
	if l.show("resizelet", "MainPID") == daemon {
		l.t.Error("the old daemon is still running")
	}
	if l.show("kubelet", "ExecMainStartTimestampMonotonic") != kubelet {
		l.t.Error("the kubelet has run meanwhile")
	}
	l.resize()
}
