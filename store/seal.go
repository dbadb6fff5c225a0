package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("the checksum is wrong")
)

// checksum covers a record and its key. bbolt has none for values, and a garbled
// record may still parse: as another image, command or memory limit.
func checksum(key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value))
}

func seal(key, value []byte) []byte { return append(value, checksum(key, value)...) }

func unseal(key, sealed []byte) ([]byte, error) {
	end := len(sealed) - crc32.Size
	if end < 0 || !bytes.Equal(sealed[end:], checksum(key, sealed[:end])) {
		return nil, errChecksum
	}
	return sealed[:end], nil
}
