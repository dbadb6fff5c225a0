package volume

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReadFileReadsOnlyRegularFilesInTheVolume(t *testing.T) {
	s := newSubPaths(t)
	s.write(s.volume+"/large", "eleven bytes")
	s.must(unix.Mkfifo(s.volume+"/pipe", 0o600))
	for link, target := range map[string]string{
		"dir": "real/in", "real/link": "in/where", "loop": "loop",
		"absolute": s.outside + "/in/where", "up": "../v-sibling/in/where", "updir": "../v-sibling",
	} {
		s.must(os.Symlink(target, s.volume+"/"+link))
	}
	for path, want := range map[string]string{
		"real/in/where": "inside<nil>", "dir/where": "inside<nil>", "real/link": "inside<nil>",
		"absent": "no such file or directory", "loop": "too many levels of symbolic links",
		"pipe": "it is not a regular file", "real": "it is not a regular file", "large": "the file has more than 10 bytes",
		"absolute": "the path leads out of the volume", "up": "path escapes from parent", "updir/in/where": "path escapes from parent",
		"../v-sibling/in/where": "the path must be relative and must not contain '..'",
	} {
		data, err := s.ReadFile(s.pod, "v", path, 10)
		if got := string(data) + fmt.Sprint(err); got != want {
			t.Errorf("%s gives %q, want %q", path, got, want)
		}
	}
}
