package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

// The layout of bbolt's pages, in the machine's byte order.
const (
	headerSize       = 16 // page number (8 bytes), type (2), elements (2), further pages (4)
	elementSize      = 16 // branch: key offset, key size (4 each), page (8); leaf: flags, key offset, key size, value size
	bucketHeaderSize = 16 // root page (8), sequence (8); the page follows if the root is 0

	branchPage, leafPage = 1, 2
	holdsBucket          = 1
	firstDataPage        = 2
	deepest              = 64
)

var native = binary.NativeEndian

// pageWalk checks the shape of a bbolt file before bbolt follows it. bbolt trusts
// every offset and walks the tree in a goroutine of its own, so a garbled page
// would end the process at every start, past any recover.
type pageWalk struct {
	file     io.ReaderAt
	pageSize uint64
	used     []bool // by page number
}

func checkPages(file io.ReaderAt, size int64, pageSize int, root uint64) error {
	w := pageWalk{file, uint64(pageSize), make([]bool, size/int64(pageSize))}
	_, err := w.tree(root, nil, 0)
	return err
}

// tree checks a page and all beneath it, and returns its last key. A parent names
// its child by the first key, which must be that one.
func (w pageWalk) tree(id uint64, first []byte, depth int) (last []byte, err error) {
	if id < firstDataPage || id >= uint64(len(w.used)) {
		return nil, fmt.Errorf("%w: it has no page %d", ErrDamaged, id)
	}
	page, err := w.read(id, 1)
	if err != nil {
		return nil, err
	}
	if native.Uint64(page) != id {
		return nil, fmt.Errorf("%w: page %d has another's number", ErrDamaged, id)
	}
	further, err := w.read(id+1, uint64(native.Uint32(page[12:])))
	if err != nil {
		return nil, err
	}
	return w.elements(append(page, further...), first, depth)
}

func (w pageWalk) read(from, count uint64) ([]byte, error) {
	for id := from; id < from+count; id++ {
		if id >= uint64(len(w.used)) || w.used[id] {
			return nil, fmt.Errorf("%w: page %d is missing or used twice", ErrDamaged, id)
		}
		w.used[id] = true
	}
	data := make([]byte, count*w.pageSize)
	_, err := w.file.ReadAt(data, int64(from*w.pageSize))
	return data, err
}

var errGarbledPage = fmt.Errorf("%w: a page is garbled", ErrDamaged)

func (w pageWalk) elements(page, first []byte, depth int) (last []byte, err error) {
	if len(page) < headerSize || depth > deepest {
		return nil, errGarbledPage
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || count < 2) || count == 0 && first != nil || headerSize+count*elementSize > len(page) {
		return nil, errGarbledPage
	}
	for i := range count {
		element := page[headerSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(element[4*n:])) }
		at, keySize, valueSize := field(1), field(2), field(3)
		if kind == branchPage {
			at, keySize, valueSize = field(0), field(1), 0
		}
		if keySize == 0 || at+keySize+valueSize > uint64(len(element)) {
			return nil, errGarbledPage
		}
		key, value := element[at:][:keySize], element[at+keySize:][:valueSize]
		if i == 0 && first != nil && !bytes.Equal(key, first) || bytes.Compare(key, last) <= 0 {
			return nil, fmt.Errorf("%w: its keys are out of order", ErrDamaged)
		}
		last = key
		if kind == branchPage {
			last, err = w.tree(native.Uint64(element[8:]), key, depth+1)
		} else if field(0)&holdsBucket != 0 {
			err = w.bucket(value, depth+1)
		}
		if err != nil {
			return nil, err
		}
	}
	return last, nil
}

func (w pageWalk) bucket(value []byte, depth int) (err error) {
	if len(value) < bucketHeaderSize {
		return errGarbledPage
	}
	switch root, inline := native.Uint64(value), value[bucketHeaderSize:]; {
	case root != 0:
		_, err = w.tree(root, nil, depth)
	case len(inline) < headerSize || native.Uint64(inline) != 0 || native.Uint16(inline[8:]) != leafPage:
		err = errGarbledPage
	default:
		_, err = w.elements(inline, nil, depth)
	}
	return err
}
