<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists what Spark's own test suites need besides a Spark installation. It builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>io.humpyard</groupId>
  <artifactId>spark-suites</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <!-- Each is named for the Spark version that it serves, and has that version's test libraries. -->
  <profiles>
    <profile>
      <id>3.5.9</id>
      <properties>
        <spark.version>3.5.9</spark.version>
        <scala>2.12</scala>
        <scalatest.version>3.2.16</scalatest.version>
        <scalacheck>1-17</scalacheck>
        <mockito>4-11</mockito>
      </properties>
    </profile>
    <profile>
      <id>4.2.0</id>
      <properties>
        <spark.version>4.2.0</spark.version>
        <scala>2.13</scala>
        <scalatest.version>3.2.19</scalatest.version>
        <scalacheck>1-18</scalacheck>
        <mockito>5-18</mockito>
      </properties>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-core_${scala}</artifactId>
      <version>${spark.version}</version>
      <type>test-jar</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-catalyst_${scala}</artifactId>
      <version>${spark.version}</version>
      <type>test-jar</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_${scala}</artifactId>
      <version>${spark.version}</version>
      <type>test-jar</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency>
      <groupId>org.scalatest</groupId>
      <artifactId>scalatest_${scala}</artifactId>
      <version>${scalatest.version}</version>
    </dependency>
    <dependency>
      <groupId>org.scalatestplus</groupId>
      <artifactId>scalacheck-${scalacheck}_${scala}</artifactId>
      <version>${scalatest.version}.0</version>
    </dependency>
    <dependency>
      <groupId>org.scalatestplus</groupId>
      <artifactId>mockito-${mockito}_${scala}</artifactId>
      <version>${scalatest.version}.0</version>
    </dependency>
  </dependencies>
</project>
