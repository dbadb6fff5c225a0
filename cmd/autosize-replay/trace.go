package main

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
)

const (
	mebibyte = 1 << 20
	day      = 24 * time.Hour

	longestTrace = 366 * day // of one container
	largestTrace = 1 << 30   // bytes, unpacked
)

// trace is one container's usage. It has two samples or more, in order.
type trace struct {
	container string
	samples   []sample
}

type sample struct {
	at    time.Duration
	usage resources.Requests
}

// columns are the numeric ones, with the greatest value of each.
var columns = [...]struct {
	name string
	most float64
}{{"seconds", 9e9}, {"cpu_millicores", 1e7}, {"memory_mib", 1e8}}

func readFile(path string) ([]trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	traces, err := read(file)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return traces, nil
}

func read(source io.Reader) ([]trace, error) {
	text, err := unpack(source)
	if err != nil {
		return nil, err
	}
	rows := csv.NewReader(&bounded{text, largestTrace})
	start, _ := text.Peek(text.Size()) // a shorter file is no error
	if i := bytes.IndexAny(start, ",;\t"); i >= 0 {
		rows.Comma = rune(start[i])
	}
	rows.TrimLeadingSpace, rows.FieldsPerRecord = rows.Comma != '\t', -1
	header, err := rows.Read()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, err
	}
	var index []int
	for _, name := range []string{"container", columns[0].name, columns[1].name, columns[2].name} {
		i := slices.IndexFunc(header, func(field string) bool { return strings.EqualFold(strings.TrimSpace(field), name) })
		if index = append(index, i); i < 0 {
			return nil, fmt.Errorf("its first line names no column %s; it should read container,seconds,cpu_millicores,memory_mib", name)
		}
	}
	samples := map[string][]sample{}
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return inOrder(samples)
		} else if err != nil {
			return nil, err
		}
		line, _ := rows.FieldPos(0)
		if strings.TrimSpace(strings.Join(row, "")) == "" {
			continue
		} else if len(row) != len(header) {
			return nil, fmt.Errorf("line %d has %d fields, and the first has %d", line, len(row), len(header))
		}
		var values [len(columns)]float64
		for i, column := range columns {
			field := strings.TrimSpace(row[index[i+1]])
			values[i], err = strconv.ParseFloat(field, 64)
			if valid := err == nil && values[i] >= 0 && values[i] <= column.most; !valid {
				return nil, fmt.Errorf("line %d: %s is %.40q, and must be a number from 0 to %.0f", line, column.name, field, column.most)
			}
		}
		name := strings.TrimSpace(row[index[0]])
		samples[name] = append(samples[name], sample{
			time.Duration(values[0] * float64(time.Second)), resources.Requests{resources.CPU: int64(values[1]), resources.Memory: int64(values[2] * mebibyte)},
		})
	}
}

// unpack returns the text in a file, without any byte order mark.
func unpack(source io.Reader) (*bufio.Reader, error) {
	buffered := bufio.NewReader(source)
	if start, _ := buffered.Peek(2); bytes.Equal(start, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		buffered = bufio.NewReader(unzipped)
	}
	switch start, _ := buffered.Peek(3); {
	case string(start) == "\ufeff":
		_, _ = buffered.Discard(len(start)) // they are in the buffer
	case bytes.HasPrefix(start, []byte{0xff, 0xfe}), bytes.HasPrefix(start, []byte{0xfe, 0xff}):
		return nil, errors.New("it is in UTF-16; save it as UTF-8")
	}
	return buffered, nil
}

// bounded fails where io.LimitReader would cut a trace short.
type bounded struct {
	reader io.Reader
	left   int
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.reader.Read(p)
	if b.left -= n; b.left < 0 {
		return 0, fmt.Errorf("it is larger than %d GiB", largestTrace>>30)
	}
	return n, err
}

// inOrder leaves out a container with one sample, for which no size was ever chosen.
func inOrder(samples map[string][]sample) (traces []trace, err error) {
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		list := samples[name]
		slices.SortFunc(list, func(a, b sample) int { return cmp.Compare(a.at, b.at) })
		for i := 1; i < len(list); i++ {
			if list[i].at == list[i-1].at {
				return nil, fmt.Errorf("container %q has two samples at %.0f seconds", name, list[i].at.Seconds())
			}
		}
		if list[len(list)-1].at-list[0].at > longestTrace {
			return nil, fmt.Errorf("the samples of container %q span more than a year", name)
		}
		if len(list) > 1 {
			traces = append(traces, trace{name, list})
		}
	}
	if len(traces) == 0 {
		return nil, errors.New("no container has two samples")
	}
	return traces, nil
}
