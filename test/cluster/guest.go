package cluster

const guestIP = "10.244.254.2"
